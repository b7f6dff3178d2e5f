"""Open an ONNX file in onnxruntime, on the device that the user names."""

from pathlib import Path
from typing import Any

import torch

from jostle.errors import InputError
from jostle.extras import require

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def provider_device(given: Any) -> torch.device:
    """Check a device for onnxruntime, which can use a GPU even where torch was built without CUDA."""
    try:
        device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"The device {given} cannot be used for an ONNX file. Give cpu, cuda, or one GPU: cuda:1.")
    return device


def open_session(path: Path, device: torch.device) -> Any:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The search needs the cores too.
    providers: list[Any] = [_CPU]
    if device.type == "cuda":
        if _CUDA not in runtime.get_available_providers():
            raise InputError(
                f"The device {device} cannot be used for {path}: this onnxruntime has no {_CUDA}. "
                "Install onnxruntime-gpu in place of onnxruntime, or leave the device out."
            )
        providers.insert(0, _CUDA if device.index is None else (_CUDA, {"device_id": device.index}))
    try:
        session = runtime.InferenceSession(str(path), options, providers)
    except Exception as error:
        raise InputError(f"{path} cannot be loaded as ONNX: {error}") from error
    # If CUDA fails, onnxruntime silently uses the CPU.
    if device.type == "cuda" and _CUDA not in session.get_providers():
        raise InputError(
            f"The device {device} cannot be used for {path}: onnxruntime could not start its {_CUDA}. "
            "Check the GPU's number and the CUDA and cuDNN libraries, or leave the device out."
        )
    return session
