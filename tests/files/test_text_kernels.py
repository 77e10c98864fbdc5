import numpy as np
import pytest

from faltung._files import limits, text

MATRIX = [[-0.5, 2, 1], [0.25, 0, -3]]


def read(tmp_path, content):
    path = tmp_path / "kernel.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return text.read(path).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "-0.5,2,1\n0.25,0,-3\n",
        "-0.5, 2, 1,\n0.25, 0, -3",
        "  -0.5   2  1 \n  0.25   0 -3\n",
        "-0.5\t2\t1\r\n0.25\t0\t-3\r\n",
        "-0.5 2\t1\r0.25\t0 -3\r",
        "\ufeff-0.5;2;1\n0.25;0;-3\n",
        "-0,5;2;1\n0,25;0;-3\n",
        "-0,5 2 1\n0,25 0 -3\n",
        '"-0,5","2","1"\n"0,25","0","-3"\n',
        "\n\n-0.5,2,1\n,,\n\n0.25,0,-3\n\n",
        ",-0.5,2,1,,\n,0.25,0,-3,,\n",
        "Edge kernel, 2x3\n-0.5,2,1\n0.25,0,-3\n",
        "Kernel for σ = 1.5;;\nleft;centre;right\n-0.5;2;1\n0.25;0;-3\n",  # noqa: RUF001
        "# 1 2 3\n-5e-1 +2 1. # top\n.25 0 -3.000E+00\n",
        "[[\N{MINUS SIGN}1/2, 2, 1],\n [1/4, 0, -3]]\n",
        "```csv\n-0.5,2,1\n0.25,0,-3\n```\n",
        "[-0.5, 2, 1;\n 0.25, 0, -3];\n",
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == MATRIX


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,1\n2,4\n", "line 2: this has 2 numbers, and the first row 3"),
        ("1,2,1\n\n2,x,2\n", "line 3: 'x' is not a finite number"),
        ("1,O,1\n2,4,2\n", "line 1: this has both words and numbers"),
        ("n/a\n2\n", "line 1: 'n/a' is not a finite number"),
        ("#DIV/0!\n2\n", "line 1: '#DIV/0!' is not a finite number"),
        ("about 1\n2\n", "line 1: this has both words and numbers"),
        ("nan,nan\n2,4\n", "line 1: 'nan' is not a finite number"),
        ("1,2\n1/0,1e999\n", "line 2: '1/0' is not a finite number"),
        ("1,,1\n2,4,2\n", "line 1: a cell is empty"),
        ("1\t\t\n\t1\t\n\t\t1\n", "line 2: a cell is empty"),
        ("1;2,000\n3;4\n", "line 1: the comma in '2,000' could mark decimals or thousands"),
        ("0,25\n0,5\n0,25\n", "line 1: '0,25' could be one number or two"),
        ("1,2\n3,4\n".encode("utf-16"), "line 1: this is not UTF-8"),
        ("A title\n", "line 1: 'A title' is not a row of numbers"),
        ("\n\n", "holds no numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_a_vast_text_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TEXT_BYTES", 10)
    with pytest.raises(ValueError, match="the limit for a text kernel"):
        read(tmp_path, "1,2,3,4,5,6")


@pytest.mark.parametrize(
    "given", ["-0.5,2,1;0.25,0,-3", "-1/2 2 1; 1/4 0 -3;", "[[-.5, 2, 1], [.25, 0, -3]]"]
)
def test_inline_numbers(given):
    assert text.is_inline(given)
    assert text.inline(given).tolist() == MATRIX


@pytest.mark.parametrize("content", ["1 2 4\n", "taps\n1\n2\n4\n"])
def test_a_row_or_a_column_filters_a_signal(apply, tmp_path, content):
    (tmp_path / "taps.csv").write_text(content)
    np.save("in.npy", [0.0, 0, 1, 0, 0])
    apply("in.npy out.npy --kernel taps.csv")
    assert np.load("out.npy").tolist() == [0, 1, 2, 4, 0]
