"""The softlane command: its options, the files that it reads, and its failures."""

import io
import os
import resource
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import softlane
from softlane._command import inputs, main

SAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2"
X = np.array([[1, 0], [0, 1], [1, 1]], np.float32)
FULL = [0.8022, 0.5989, 0.5989, 0.8022, 0.7517, 0.7517]
CAUSAL = [1, 0, 0.3302, 0.6698, 0.7517, 0.7517]
TEXTS = {
    "x.txt": "1 0\n0 1\n1 1\n",
    "q.txt": "1 0\n",
    "one.txt": "1\n",
    "big.txt": "10000\n10001\n10002\n10003\n",
    "row.txt": "1 2 0.5\n",
    "truths.csv": "True,True,False\n",
    "bits.txt": "1\n1\n0\n",
    "bias.txt": "0 0 -inf\n",
    "lowest.txt": "0 0 -1.7e308\n",
    "zeros.txt": "0 0 0\n",
    "two.txt": "a\nb\n",
    "old.npy": "old",
    "broken.safetensors": "no tensors",
}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs the command in a folder of sample files. Gives its output and its messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name, text in TEXTS.items():
        Path(name).write_text(text)
    np.save("floats.npy", [1.0, 1.0, 0.0])
    np.save("objects.npy", np.array([{}]))
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.savez_compressed("qkv.npz", q=X.astype(">f2"), k=np.asfortranarray(X), v=X.astype("u1"))
    np.savez("masked.npz", q=X, k=X, v=X, mask=np.tri(3, dtype=bool))
    Path("cut.npz").write_bytes(Path("qkv.npz").read_bytes()[:200])
    safetensors.numpy.save_file(dict.fromkeys("qkv", X.astype(ml_dtypes.bfloat16)), "b.safetensors")

    def command(line):
        line, _, source = line.partition(" < ")
        inputs._bytes.cache_clear()
        if source:
            monkeypatch.setattr(
                "sys.stdin", io.TextIOWrapper(io.BytesIO(Path(source).read_bytes()))
            )
        monkeypatch.setattr("sys.argv", ["softlane", *line.split(" ")])
        try:
            main()
        except SystemExit as stop:
            out, error = capfd.readouterr()
            assert out == ""
            raise SystemExit(error.strip() or stop.code) from None
        return capfd.readouterr()

    return command


def printed(result):
    return np.array(result.out.split(), float)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("softmax big.txt", [0.0321, 0.0871, 0.2369, 0.6439]),
        ("softmax - --log < big.txt", [-3.4402, -2.4402, -1.4402, -0.4402]),
        ("softmax big.txt --scale -1 --threads 2", [0.6439, 0.2369, 0.0871, 0.0321]),
        ("softmax big.txt --scale 0 --isa Reference", [0.25] * 4),
        ("softmax x.txt --axis 0", [0.4223, 0.1554, 0.1554, 0.4223, 0.4223, 0.4223]),
        ("softmax - --format numpy < floats.npy", [0.4223, 0.4223, 0.1554]),
        *(
            (f"softmax row.txt --mask {mask}", [0.2689, 0.7311, 0])
            for mask in ("truths.csv", "bits.txt", "bias.txt", "lowest.txt")
        ),
        ("softmax row.txt --mask floats.npy --mask-kind visible", [0.2689, 0.7311, 0]),
        ("softmax row.txt --mask bits.txt --mask-kind hidden", [0, 0, 1]),
        ("softmax row.txt --mask bits.txt --mask-kind additive", [0.2537, 0.6897, 0.0566]),
        ("attend x.txt x.txt x.txt", FULL),
        ("attend qkv.npz", FULL),
        ("attend - < qkv.npz", FULL),
        ("attend b.safetensors --causal", CAUSAL),
        ("attend x.txt qkv.npz b.safetensors:q", FULL),
        ("attend masked.npz --mask masked.npz", CAUSAL),
        ("attend masked.npz masked.npz masked.npz", FULL),
        ("attend - --mask=-:mask < masked.npz", CAUSAL),
        ("attend qkv.npz --window-left 0 --window-right 0", [1, 0, 0, 1, 1, 1]),
        (
            "attend qkv.npz --causal --window-left 0 --global-tokens 1 --scale 0",
            [1, 0, 0.5, 0.5, 1, 0.5],
        ),
        ("attend q.txt x.txt x.txt --causal", [0.8022, 0.5989]),
        ("attend q.txt x.txt x.txt --causal-top-left", [1, 0]),
        ("attend --key-lengths 02 q.txt x.txt x.txt", [0.6698, 0.3302]),
        ("attend q.txt x.txt x.txt --scale 0 --sinks one.txt --lse -", [np.log(3 + np.e)]),
        ("attend q.txt x.txt x.txt --scale 0 --alibi one.txt --weights -", [0.09, 0.2447, 0.6652]),
        ("attend q.txt x.txt x.txt --scale 100 --softcap 1 --weights -", [0.4223, 0.1554, 0.4223]),
    ],
)
def test_options(run, line, expected):
    np.testing.assert_allclose(printed(run(line)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "note"),
    [
        ("1,2\n3,5\n", "--decimal point", ""),
        ("\ufeff1.0, 2,\r\n\r\n+3., .5E1,\r\n,,\r\n", "", ""),
        ("1,2\r3,5\r", "", "two numbers"),
        (",a,b\nplay,1,2\n##ing,3,5\n", "", "--header 1 --labels 1"),
        ("Unnamed: 0,a,b\n0,1,2\n1,3,5\n", "", "--header 1 --labels 1"),
        (",Unnamed: 0,0,1\n0,0,1,2\n1,1,3,5\n", "", "--header 1 --labels 2"),
        ('token,a,b\nthe,1,2\n",",3,5\n', "", "--header 1 --labels 1"),
        ("Scores of layer three\n\n# from step 3\na,b\n1,2\n3,5\n", "", "--header 4 --labels 0"),
        ("id,7,8\n1,1,2\n2,3,5\n", "--header 1 --labels 1", ""),
        ("0,1\n3,5\n", "", "every line was read as data"),
        ("0,5;1,5\n\u22121;1\n", "--decimal comma", ""),
        ("1\t2\n3\t5\n", "--delimiter tab", ""),
        ("größer,b\n1,2\n3,5\n", "--encoding utf-16", "--header 1"),
    ],
)
def test_tables_as_people_save_them(run, text, options, note):
    Path("t.csv").write_bytes(text.encode("utf-16" if "utf-16" in options else "utf-8"))
    result = run(f"softmax t.csv {options}".strip())
    np.testing.assert_allclose(printed(result), [0.2689, 0.7311, 0.1192, 0.8808], atol=1e-4)
    assert note in result.err
    assert bool(note) == bool(result.err)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\n\n", "holds no numbers"),
        (b"1,2,3\n\n4,5\n", "line 3, column 3: is empty or missing"),
        (b"a,b,c\n1,2,\n4,5,\n", "line 2, column 3: is empty"),
        (b"a,b,c\n,1,2\n,4,5\n", "line 2, column 1: is empty"),
        (b",2,3\n4,5,6\n", "line 1, column 1: is empty"),
        (b"N/A,N/A,3\n4,5,6\n", "line 1, column 1: 'N/A'"),
        (b",a,b\nthe,,\ncat,1,2\n", "line 2, column 2: is empty"),
        (b"1kg,2kg\n4,5\n", "line 1, column 1: '1kg'"),
        (b"1,2,3\nTotal,7,9\n", "line 2, column 1: 'Total'"),
        (b"1,2\n3,1e999\n", "line 2, column 2: '1e999'"),
        (b"1,2\n3,1_0\n", "line 2, column 2: '1_0'"),
        (b"1,5;2,5\n", "--delimiter ';'"),
        (b'"1,234",2\n', "--decimal comma"),
        (b"0,1,2\n0.5,1.5,2.5\n", "line 1 may be pandas' column numbers"),
        (b"a,b\n0,1,2\n", "--labels 1"),
        ("1,2\n".encode("utf-16"), "--encoding"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(run, text, message):
    Path("t.csv").write_bytes(text)
    with pytest.raises(SystemExit, match=f"^softlane: t.csv: .*{message}"):
        run("softmax t.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.txt missing.npy x.txt", "missing.npy: No such file"),
        ("x.txt . x.txt", ".: Is a directory"),
        ("x.txt x.txt", "v: is missing"),
        ("x.txt row.txt x.txt", "k: "),
        ("x.txt objects.npy x.txt", "objects.npy: .*pickle"),
        ("x.txt truths.csv x.txt", "k: must hold real numbers"),
        ("cut.npz", "cut.npz: "),
        ("broken.safetensors", "broken.safetensors: "),
        ("floats.npy", "no array named 'q'"),
        ("masked.npz", "also holds an array named mask"),
        ("qkv.npz --mask floats.npy", "--mask-kind"),
        ("qkv.npz --mask zeros.txt", "--mask-kind"),
        ("qkv.npz --mask bias.txt --mask-kind visible", "more than 0 and 1"),
        ("qkv.npz --mask=", "--mask: is empty"),
        ("qkv.npz --scale nan", "scale: "),
        ("qkv.npz --softcap 0", "softcap: "),
        ("qkv.npz --threads 0", "threads: "),
        ("qkv.npz --window-left 99999999999999999999", "--window-left"),
        ("qkv.npz --key-lengths 4", "key_lengths: "),
        ("qkv.npz --isa mmx", "isa: "),
        ("qkv.npz --casual", "--casual"),
        ("qkv.npz --tokens two.txt", "needs --heatmap"),
        ("qkv.npz --heatmap h.svg --tokens two.txt", "two.txt: has 2 tokens, but 3"),
        ("qkv.npz --lse missing/lse.npy", "missing/lse.npy: No such file"),
        ("qkv.npz --weights ./old.npy", "two outputs"),
        ("cube.npy cube.npy cube.npy --weights w.csv", "text holds one matrix"),
    ],
)
def test_a_failure_is_one_line_and_touches_no_file(run, arguments, message):
    before = files()
    with pytest.raises(SystemExit, match=f"^softlane: .*{message}.*$"):
        run(f"attend -o old.npy {arguments}")
    assert files() == before


def test_a_full_disk_leaves_every_old_file_whole(run):
    np.savez("tall.npz", **dict.fromkeys("qkv", np.ones((100, 1))))
    before = files()
    result = subprocess.run(
        [sys.executable, "-Bm", "softlane", "attend", "tall.npz", "-oold.npy", "--weights=w.npy"],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(Path(softlane.__file__).parents[1])},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (result.returncode, result.stderr) == (1, "softlane: w.npy: File too large\n")
    assert files() == before


def test_output_keeps_links_permissions_pipes_and_bits(run):
    Path("link.txt").symlink_to("two.txt")
    Path("two.txt").chmod(0o600)
    os.mkfifo("pipe.txt")
    pipe = os.open("pipe.txt", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link.txt", "pipe.txt", "y.CSV", "y.npy"):
        assert run(f"softmax x.txt -o {name}").out == ""
    assert Path("two.txt").read_text() == os.read(pipe, 999).decode() == run("softmax x.txt").out
    os.close(pipe)
    assert Path("two.txt").stat().st_mode & 0o777 == 0o600
    assert np.loadtxt("y.CSV", np.float32, delimiter=",").tobytes() == np.load("y.npy").tobytes()


def test_the_real_sample_has_at_most_twice_pytorchs_error(run, isa):
    q, k, v, theirs = (np.load(SAMPLE / f"{name}.npy") for name in ("q", "k", "v", "pytorch_out"))
    np.savez("sample.npz", q=q, k=k, v=v)
    report = run(f"attend sample.npz --causal --check -o out.npy --isa {isa}").out
    exact = softlane.attention(q.astype(np.float64), k, v, causal=True, isa="reference")
    ours, pytorch = (np.sqrt(np.mean((out - exact) ** 2)) for out in (np.load("out.npy"), theirs))
    assert f"RMS error {ours:.2e}" in report
    assert ours <= 2 * pytorch
    np.testing.assert_allclose(np.load("out.npy"), theirs, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", '\ufeff<s>\r\n猫\r\n","\r\n\r\n'),
        ("t.json", r'["<s>", "\u732b", "\",\""]'),
        ("t.csv", '<s>,猫,""","""\n'),
    ],
)
def test_the_heatmap_shows_tokens_as_text(run, name, text):
    Path(name).write_bytes(text.encode())
    assert run(f"attend qkv.npz --causal --heatmap h.svg --tokens {name}") == ("", "")
    assert {"<s>", "猫", '","', "0.67", "hidden"} <= set(
        ElementTree.parse("h.svg").getroot().itertext()
    )


def test_a_tiny_weight_is_not_drawn_as_hidden(run):
    run("attend qkv.npz --mask lowest.txt --heatmap h.svg")
    assert "hidden" not in set(ElementTree.parse("h.svg").getroot().itertext())
