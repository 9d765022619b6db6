"""All randomness derives from (seed, purpose, position), so a resume needs no saved generator."""

import hashlib

import torch


def derive(seed: int, purpose: str, *position: int) -> int:
    digest = hashlib.blake2b(repr((seed, purpose, position)).encode(), digest_size=7).digest()
    return int.from_bytes(digest)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed just the generators that a step draws from: `torch.manual_seed` takes far longer."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
