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
        "[[-0.5, 2, 1], [0.25, 0, -3]]\n",
        "kernel = [\n  [-0.5, 2, 1],\n  [0.25, 0, -3],\n]\n",
        "static const float k[2][3] = {\n  {-0.5, 2, 1},\n  {0.25, 0, -3}\n};\n",
        "Edges (2 x 3), exported 1/2/2024 [draft]\n-0.5,2,1\n0.25,0,-3\n",
        # R: write.csv, write.csv2, write.table with and without quotes and names, and print.
        '"","V1","V2","V3"\n"1",-0.5,2,1\n"2",0.25,0,-3\n',
        '"";"V1";"V2";"V3"\n"1";-0,5;2;1\n"2";0,25;0;-3\n',
        '"left" "centre" "right"\n"1" -0.5 2 1\n"2" 0.25 0 -3\n',
        "V1\tV2\tV3\n1\t-0.5\t2\t1\n2\t0.25\t0\t-3\n",
        '"1" -0.5 2 1\n"2" 0.25 0 -3\n',
        "      [,1] [,2] [,3]\n[1,] -0.50    2    1\n[2,]  0.25    0   -3\n",
        # pandas: to_csv, and print.
        ",0,1,2\n0,-0.5,2.0,1.0\n1,0.25,0.0,-3.0\n",
        '"","0","1","2"\n"0","-0.5","2","1"\n"1","0.25","0","-3"\n',
        "\ta\tb\tc\n0\t-0.5\t2\t1\n1\t0.25\t0\t-3\n",
        "      0  1  2\n0 -0.50  2  1\n1  0.25  0 -3\n",
        "      a  b  c\n0 -0.50  2  1\n1  0.25  0 -3\n",
        ",a,b,c\n0.5,-0.5,2,1\n1.5,0.25,0,-3\n",
        "Offsets,,,,\n,,-1,0,1\n,0,-0.5,2,1\n,1,0.25,0,-3\n",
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
        ("1,2\n3,4\n".encode("utf-16-le"), "is a binary file, or UTF-16"),
        (b"PK\x03\x04\x14\0\xb7", "is a binary file"),
        ("1,2\n# \xb5m\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("kernel = 1/16 * [\n1 2\n2 4\n]\n", "line 1: .* has a factor"),
        ("k = 0.25 * np.array([\n1,\n2,\n", "line 1: .* has a factor"),
        ("k = -np.array([\n1,\n2,\n", "line 1: .* has a factor"),
        ("k = gain * [\n1,\n2,\n]", "line 1: .* has a factor"),
        ("-[\n1 2\n2 4\n]\n", "line 1: .* has a factor"),
        ("1/4 [1 2 1]\n", "line 1: .* has a factor"),
        ("ans =\n 1.0e-03 *\n1 2\n2 4\n", "line 2: .* has a factor"),
        ("Binomial (1/16)\n1,2\n2,4\n", "line 1: .* has a factor"),
        ("Divisor: 16\n1,2,1\n2,4,2\n", "line 1: .* has a factor"),
        ("[\n1 2\n2 4\n] / 16\n", "line 4: .* has a factor"),
        ("k = [1,\n2,\n1]\n", "line 1: this has both words and numbers"),
        ("k = [[1],\n[2],\n[1]]\n", "line 1: this has both words and numbers"),
        ("0,1,2\n0.25,0.5,0.25\n", "line 1: the first row counts 0, 1, 2"),
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1\n", "line 1: the first row counts 0, 1, 2"),
        ("tap,weight\n0,0.25\n1,0.5\n2,0.25\n", "line 2: the first column counts 0, 1, 2"),
        ("a b\n1 5 5\n2 6 6\n3 5 5\n", "line 2: the first column counts 1, 2, 3"),
        (",5,1\n2,4,2\n", "line 1: a cell is empty"),
        ("  [,1]\n[1,] 1\n  [,2]\n[1,] 2\n", "line 3: this goes on from an earlier line"),
        ("A title\n", "line 1: 'A title' is not a row of numbers"),
        ("\n\n", "holds no numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "matrix"),
    [
        ("0,1,2\n-1,0,1\n-2,-1,0\n", [[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]),
        ("1 2 3\n2 4 6\n3 6 9\n", [[1, 2, 3], [2, 4, 6], [3, 6, 9]]),
        ("Roberts\n0 1\n1 0\n", [[0, 1], [1, 0]]),
        ("Binomial taps\n1 2 1\n", [[1, 2, 1]]),
        ("   Binomial taps\n1 2 1\n", [[1, 2, 1]]),
        ("0e0,1,2\n0.5,0.5,0.5\n", [[0, 1, 2], [0.5, 0.5, 0.5]]),
        ("[1] 0.25 0.50 0.25\n", [[0.25, 0.5, 0.25]]),
    ],
)
def test_weights_that_count_upwards_are_not_labels(tmp_path, content, matrix):
    assert read(tmp_path, content) == matrix


def test_an_inline_factor_is_not_a_weight():
    with pytest.raises(ValueError, match="has a factor"):
        text.inline("1/4 [1 2 1]")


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
