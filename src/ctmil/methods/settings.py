"""Every method's network has these settings. A method adds its own in its folder."""

from typing import Annotated

from pydantic import Field, PositiveInt

from ctmil.config.inputs import Section

Fraction = Annotated[float, Field(ge=0, le=1)]


class Architecture(Section):
    """These settings shape a network, and a saved model records them to build it again."""

    standardise: bool | None = None
    """Each feature is scaled over the training patients. By default, if the trunk is frozen."""
    width: PositiveInt | None = None
    """The trunk's features are projected to this many."""
