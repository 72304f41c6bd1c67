"""PCRL pre-trains an encoder on unlabelled patches (Zhou et al., 2021)."""
