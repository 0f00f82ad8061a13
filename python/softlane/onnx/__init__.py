"""softlane in ONNX Runtime: rewrite a model's attention, and register the operators it then uses.

    model, report = softlane.onnx.rewrite(onnx.load("model.onnx"))
    options = softlane.onnx.session_options()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

`python -m softlane.onnx model.onnx -o fast.onnx` rewrites a file.
"""

import os
from pathlib import Path
from typing import Any

import softlane
from softlane.onnx._rewrite import Report, rewrite

__all__ = ["Report", "library_path", "rewrite", "session_options"]

_LIBRARY_VARIABLE = "SOFTLANE_ONNXRUNTIME_LIBRARY"


def library_path() -> Path:
    """Return the custom-op library: $SOFTLANE_ONNXRUNTIME_LIBRARY, or the one in this package."""
    if chosen := os.environ.get(_LIBRARY_VARIABLE):
        if not Path(chosen).is_file():
            raise FileNotFoundError(f"{_LIBRARY_VARIABLE}: there is no file {chosen}")
        return Path(chosen).absolute()
    packaged = Path(softlane.__file__).with_name("libsoftlane_onnxruntime.so")
    if not packaged.is_file():
        raise FileNotFoundError(
            "softlane was built without its ONNX Runtime library: build it with "
            f"-DSOFTLANE_BUILD_ONNXRUNTIME=ON, or set {_LIBRARY_VARIABLE} to one"
        )
    return packaged


def session_options(options: Any = None) -> Any:
    """Register softlane's operators in `options`, or in new SessionOptions, and return those."""
    import onnxruntime

    options = onnxruntime.SessionOptions() if options is None else options
    options.register_custom_ops_library(str(library_path()))
    return options
