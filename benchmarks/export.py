"""How far ONNX Runtime lies from `hedgerow predict`: `python -m benchmarks.export`.

The runtime has a process of its own, which can import only NumPy and ONNX Runtime.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.datasets import parser
from hedgerow.engines.embedded import train
from hedgerow.export import METHODS, to_onnx

ICU = {"missing": ["-1"], "recode": ["age:> 89=90"], "group": "uniquepid"}
ICU_COLUMNS = ["gender", "age", "unittype", "vent", "motor", "heartrate", "meanbp"]
# The files to train on and to predict, the keys, and those that only `glm` gets.
STUDIES = {
    "Adult": (
        ("adult-train", "adult-test"),
        {"target": "income"},
        {"use": ["age", "sex", "education-num", "relationship"], "spline": ["age"], "interaction": ["age:sex"]},
    ),
    "eicu-demo, death": (
        ("multicentre/eicu-demo",) * 2,
        {"target": "hospital_death", "ignore": ["region", "hospitalid", "icu_days"], **ICU},
        {"use": ICU_COLUMNS, "spline": ["age"]},
    ),
    "eicu-demo, days": (
        ("multicentre/eicu-demo",) * 2,
        {"target": "icu_days", "outcome": "number", "ignore": ["region", "hospitalid", "hospital_death"], **ICU},
        {"use": ICU_COLUMNS, "spline": ["age"]},
    ),
    "ncctg-lung": (
        ("multicentre/ncctg-lung",) * 2,
        {"target": "time", "event": "status", "ignore": ["inst"], "categorical": ["sex"]},
        {"use": ["age", "sex", "ph.karno", "wt.loss"], "spline": ["age"]},
    ),
}
RUNTIME = """
import csv, importlib.util, numpy, onnxruntime
assert importlib.util.find_spec("hedgerow") is None
session, rows, feed = onnxruntime.InferenceSession("model.onnx"), list(csv.DictReader(open("new.csv"))), {}
for each in session.get_inputs():
    if each.type == "tensor(string)":
        feed[each.name] = numpy.array([[row[each.name]] for row in rows], object)
    else:
        feed[each.name] = numpy.array([[float(row[each.name] or "nan")] for row in rows])
columns = zip(session.get_outputs(), session.run(None, feed))
numpy.savez("outputs.npz", **{each.name: values[:, 0].tolist() for each, values in columns})
"""


def spoiled(path: Path, categorical: list[str]) -> pd.DataFrame:
    """A file's cells with a tenth emptied, and a tenth of the categories unseen and a tenth respelled."""
    frame, rng = pd.read_csv(path, dtype="str", keep_default_na=False), np.random.default_rng(0)
    for name in categorical:
        draws = rng.random(len(frame))
        frame[name] = frame[name].mask(draws < 0.1, "never seen").mask(draws > 0.9, " " + frame[name].str.upper())
    return frame.mask(rng.random(frame.shape) < 0.1, "")


def measure(files: list[Path], config: dict[str, object], folder: Path) -> str:
    """Train, export and predict. Give the largest difference in a number, the texts that differ, and the size."""
    model = train(files[:1], config | {"sites": 3, "folds": 0, "baselines": False}).model
    size = (folder / "model.onnx").write_bytes(to_onnx(model))
    spoiled(files[1], [column.name for column in model.schema.categorical]).to_csv(folder / "new.csv", index=False)
    environment = os.environ | {"PYTHONPATH": str(folder / "packages"), "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-S", "-c", RUNTIME], cwd=folder, env=environment, check=True)
    wanted, found = model.predict_table(folder / "new.csv"), pd.DataFrame(dict(np.load(folder / "outputs.npz")))
    numbers = wanted.select_dtypes("number").columns
    texts = (wanted.drop(columns=numbers) != found.drop(columns=numbers)).to_numpy().sum()
    gap = np.abs((wanted[numbers] - found[numbers]).to_numpy()).max()
    return f"{len(wanted):,} rows, numbers within {gap:.1e}, {texts} texts differ, {size / 1e6:.2f} MB"


def main(data: Path) -> None:
    with TemporaryDirectory() as scratch:
        packages = Path(scratch, "packages")
        packages.mkdir()
        installed = Path(np.__file__).parents[1]
        for name in ("numpy", "numpy.libs", "onnxruntime"):
            (packages / name).symlink_to(installed / name)
        for study, (names, config, of_glm) in STUDIES.items():
            for method in METHODS:
                keys = config | {"method": method} | (of_glm if method == "glm" else {})
                files = [data / f"{name}.csv.gz" for name in names]
                print(f"{study}, {method}: {measure(files, keys, Path(scratch))}", flush=True)


if __name__ == "__main__":
    main(parser(__doc__).parse_args().data)
