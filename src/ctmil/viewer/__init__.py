"""`ctmil view` serves a run's scans to the browser, and keeps the corrections made there.

It imports torch only to draw the maps of a run that did not save them.
"""
