"""Run an exported model as a program without Hedgerow would."""

import numpy as np
import onnxruntime
import pandas as pd

from hedgerow.export import to_onnx


def run(content, frame):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session, feed = onnxruntime.InferenceSession(content, options), {}
    for each in session.get_inputs():
        cells = frame[[each.name]]
        is_text = each.type == "tensor(string)"
        feed[each.name] = cells.astype("str").fillna("").to_numpy(object) if is_text else cells.to_numpy(float)
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    return pd.DataFrame({each.name: np.squeeze(values, axis=1) for each, values in outputs}, frame.index)


def assert_predicts_alike(model, frame):
    exported = run(to_onnx(model, all_classes=True), frame)
    pd.testing.assert_frame_equal(exported, model.predict_table(frame, all_classes=True), rtol=1e-6, atol=1e-6)
