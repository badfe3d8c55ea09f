"""Generated tables whose structure is known."""

import csv

import numpy as np


def write_csv(file, columns, encoding="utf-8", **dialect):
    with file.open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, **dialect).writerows([columns, *zip(*columns.values(), strict=True)])
    return file


def write_awkward(file, rows=600):
    generator = np.random.default_rng(0)
    height = generator.normal(170, 10, rows).round(3)
    gappy = (height + generator.normal(0, 3, rows)).round(1).astype(str)
    gappy[generator.random(rows) < 0.2] = ""
    columns = {
        "row": range(rows),
        "code": [f"x{index * 7919}" for index in range(rows)],
        "height": height,
        "gappy": gappy,
        "twin": height * 2,
        "grade": generator.integers(3, size=rows),
        "rare": (generator.random(rows) > 0.05).astype(int),
        "town": generator.choice([*"abcdefghijklmn", "NA"], rows),
        "same": ["yes"] * rows,
        "void": [""] * rows,
    }
    return write_csv(file, columns)


def write_planted(file, rows=800):
    """Four clusters in x and y, of which neither column alone tells more than two apart."""
    generator, cluster = np.random.default_rng(1), np.arange(rows) % 4
    columns = {
        "x": (cluster % 2 * 8 + generator.normal(size=rows)).round(2),
        "y": (cluster // 2 * 8 + generator.normal(size=rows)).round(2),
        "noise": generator.normal(size=rows).round(2),
        "cluster": np.array([*"abcd"])[cluster],
    }
    return write_csv(file, columns)
