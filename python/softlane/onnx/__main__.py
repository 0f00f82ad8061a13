"""Rewrite an ONNX model so that ONNX Runtime runs its attention on softlane."""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from softlane.onnx import rewrite
from softlane.onnx._graph import all_graphs


def _data_files(model: onnx.ModelProto, folder: Path) -> set[Path]:
    """The files that hold the model's weights, if it keeps them outside."""
    files = set()
    for graph in all_graphs(model.graph):
        constants = (entry.t for node in graph.node for entry in node.attribute)
        for tensor in (*graph.initializer, *constants):
            files |= {folder / e.value for e in tensor.external_data if e.key == "location"}
    return files


def _check_targets(targets: list[Path], sources: set[Path], force: bool) -> None:
    for target in targets:
        if not target.parent.is_dir():
            raise ValueError(f"--output: there is no folder {target.parent}")
        if not target.exists():
            continue
        if any(source.exists() and target.samefile(source) for source in sources):
            raise ValueError(f"--output: {target} is part of the input, which is never overwritten")
        if not target.is_file():
            raise ValueError(f"--output: {target} is not a regular file")
        if not force:
            raise ValueError(f"--output: {target} exists; --force replaces it")


def _save(model: onnx.ModelProto, output: Path, data: Path | None) -> None:
    """Files appear only once they are whole."""
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        location = data.name if data else None
        draft = Path(folder, output.name)
        onnx.save(model, draft, "protobuf", save_as_external_data=bool(data), location=location)
        if data and Path(folder, data.name).exists():
            Path(folder, data.name).replace(data)
        draft.replace(output)


def _run(options: argparse.Namespace) -> None:
    try:
        model = onnx.load(options.model, "protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError(f"model: {options.model} is not an ONNX model") from None
    data_files = _data_files(model, options.model.parent)
    data = Path(f"{options.output}.data") if data_files else None
    targets = [options.output, data] if data else [options.output]
    _check_targets(targets, {options.model, *data_files}, options.force)
    model, report = rewrite(model, all_operators=options.all_operators)
    onnx.load_external_data_for_model(model, str(options.model.parent))
    _save(model, options.output, data)
    print(report)


def main() -> None:
    parser = argparse.ArgumentParser("python -m softlane.onnx", description=__doc__)
    parser.add_argument("model", type=Path, help="an .onnx file, which is never changed")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the new model")
    parser.add_argument("--force", action="store_true", help="replace an existing output")
    parser.add_argument(
        "--all-operators",
        action="store_true",
        help="replace other Softmax, LogSoftmax and RotaryEmbedding nodes too",
    )
    options = parser.parse_args()
    invalid = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
    try:
        _run(options)
    except (OSError, ValueError, *invalid) as error:
        sys.exit(f"softlane.onnx: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
