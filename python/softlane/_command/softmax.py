"""`softlane softmax`: softmax or log-softmax of a file."""

from argparse import Namespace
from typing import Any

import numpy as np

import softlane
from softlane._command import common, inputs, outputs


def add_to(commands: Any) -> None:
    parser = commands.add_parser("softmax", help="compute softmax(scale * x + mask)")
    parser.add_argument("x", type=common.file, help="the scores")
    common.add_options(parser)
    parser.add_argument("--axis", type=int, default=-1, metavar="N", help="default: the last")
    parser.add_argument("--log", action="store_true", help="compute log-softmax")
    parser.set_defaults(run=run, scale=1.0)


def run(options: Namespace) -> None:
    common.require_together(options, mask_kind="mask")
    x = common.numbers(options.x, inputs.read_array(options.x, "x", options))
    mask = inputs.read_mask(options)
    function = softlane.log_softmax if options.log else softlane.softmax
    keywords = {"axis": options.axis, "scale": options.scale}
    result = function(x, mask, **keywords, threads=options.threads, isa=options.isa)
    if options.check:
        exact = function(x.astype(np.float64), mask, **keywords, isa="reference")
    if name := options.output or (None if options.check else "-"):
        outputs.write([(name, outputs.encode(name, result))])
    if options.check:
        common.print_error(result, exact, options, busy=name == "-")
