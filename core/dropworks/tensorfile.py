"""The stored form of checkpoints and models: safetensors, with a versioned JSON header."""

from collections.abc import Mapping
from typing import TypeVar

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from dropworks import checksums
from dropworks.errors import ExperimentError

VERSION = 2
_EXPORT_AGAIN = "Copy or export it again."
Header = TypeVar("Header", bound=BaseModel)


def encode(kind: str, header: BaseModel, tensors: Mapping[str, Tensor]) -> bytes:
    unshared: dict[str, Tensor] = {}
    seen_addresses = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, such as tied weights, so those are cloned.
        address = tensor.untyped_storage().data_ptr()
        unshared[name] = tensor.clone() if address in seen_addresses else tensor
        seen_addresses.add(address)
    metadata = {"format": "pt", "kind": kind, "version": str(VERSION)}
    metadata |= {"dropworks": header.model_dump_json(), checksums.KEY: checksums.BLANK}
    return checksums.with_checksum(safetensors.torch.save(unshared, metadata))


def decode(
    kind: str, header: type[Header], content: bytes, where: object
) -> tuple[Header, dict[str, Tensor]]:
    checksums.check([content], where, _EXPORT_AGAIN if kind == "model" else checksums.RETRAIN)
    try:
        tensors, metadata = safetensors.torch.load(content), checksums.metadata(content)
        if metadata.get("kind") != kind:
            raise ExperimentError(f"{where} is not a Dropworks {kind}")
        if int(metadata["version"]) > VERSION:
            raise ExperimentError(f"{where} is from a newer release: upgrade Dropworks to open it")
        return header.model_validate_json(metadata["dropworks"]), tensors
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ExperimentError(f"{where} can't be read as a Dropworks {kind}: {error}") from None
