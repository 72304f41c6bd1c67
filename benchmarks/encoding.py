"""Encoding real head slices, beside plain float32 timm: python -m benchmarks.encoding"""

import timm
import torch

from benchmarks.common import head_slices, race
from ctmil.config.loading import load_settings
from ctmil.model import Member, encode
from ctmil.networks import Encoder, Head
from ctmil.networks.encoder import cut_patches
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime


def compare(preset: str, changes: dict[str, object], slices: int) -> None:
    settings = load_settings(preset, changes=changes)
    trunk, runtime = settings.trunk, Runtime.choose(settings.hardware)
    recipe = Recipe(**dict(settings.preprocessing), eight_bit=True)
    images = head_slices(recipe, slices)
    encoder = Encoder(trunk, 1, recipe.size).to(runtime.device)
    member = Member(encoder, Head(encoder.features, 1, settings.network).to(runtime.device))
    network = timm.create_model(trunk.name, trunk.weights == "pretrained", features_only=True)
    network.eval().to(runtime.device)

    @torch.inference_mode()
    def plain() -> int:
        for batch in images.split(1 if trunk.patch_size else 16):
            batch = cut_patches(batch, trunk.patch_size) if trunk.patch_size else batch
            network(batch.to(runtime.device).repeat(1, 3, 1, 1) / 255)[-1].cpu()
        return slices

    def ours() -> int:
        maps = encode(encoder, images, runtime)
        if trunk.patch_size:
            member.examine(maps, [True], runtime)
        return len(maps.cpu())

    print(f"{preset}, {trunk.name}, {recipe.size} pixels")
    race({"plain float32 timm": plain, f"ctmil ({runtime})": ours}, "slices", rounds=3)


if __name__ == "__main__":
    compare("quick", {}, 64)
    compare("hlfsrnn", {}, 32)
    # The speed does not depend on the weights' values.
    compare("patch-mil", {"trunk.weights": "random"}, 12)
