"""scikit-learn's pipelines, as skl2onnx writes them."""

import numpy as np
import skl2onnx
from sklearn import cluster, compose, ensemble, linear_model, neighbors, neural_network, svm
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from exports import ENTRIES, Entry

WORDS = np.array(["ash", "birch", "cedar", "élan"], object)


def numbers(rows):
    return np.random.default_rng(rows).standard_normal((rows, 12), "float32")


def categories(rows):
    return np.random.default_rng(rows).choice(WORDS, (rows, 3))


def texts(rows):
    return np.array([" ".join(row) for row in categories(rows)], object)


CLASSES = np.arange(400) % 3
NAMES = WORDS[CLASSES].astype(str)
LABELLING = {"ZipMap", "CategoryMapper", "Identity"}
PIPELINES = {
    "forest": (ensemble.RandomForestClassifier(50, random_state=0), numbers, CLASSES),
    "forest-names": (
        make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(50, random_state=0)),
        numbers,
        NAMES,
    ),
    "boosting-two-names": (
        ensemble.GradientBoostingClassifier(random_state=0),
        numbers,
        WORDS[CLASSES % 2].astype(str),
    ),
    "boosting-regressor": (
        make_pipeline(SimpleImputer(), PCA(5), ensemble.GradientBoostingRegressor(random_state=0)),
        numbers,
        CLASSES,
    ),
    "isolation": (ensemble.IsolationForest(n_estimators=5, random_state=0), numbers, None),
    "svc-names": (svm.SVC(random_state=0), numbers, NAMES),
    "svc-two-names": (svm.SVC(random_state=0), numbers, WORDS[CLASSES % 2].astype(str)),
    "neighbours": (neighbors.KNeighborsRegressor(), numbers, CLASSES),
    "kmeans": (cluster.KMeans(4, random_state=0), numbers, None),
    "perceptron": (neural_network.MLPClassifier(max_iter=5, random_state=0), numbers, CLASSES),
    "one-hot-names": (
        make_pipeline(
            compose.make_column_transformer((OneHotEncoder(sparse_output=False), [0, 1, 2])),
            linear_model.LogisticRegression(),
        ),
        categories,
        NAMES,
    ),
    "tfidf": (
        make_pipeline(TfidfVectorizer(lowercase=False), linear_model.LogisticRegression()),
        texts,
        CLASSES,
    ),
}
# These read strings.
TEXT_OPS = {
    "Gather",
    "OneHotEncoder",
    "Reshape",
    "Tokenizer",
    "Flatten",
    "TfIdfVectorizer",
    "Slice",
    "ArrayFeatureExtractor",
}


def entry(pipeline, draw, labels):
    def export(path):
        rows = draw(400)
        pipeline.fit(rows, labels)
        example = rows[:1].astype(str) if rows.dtype == object else rows[:1]
        model = skl2onnx.to_onnx(pipeline, example, target_opset={"": 18, "ai.onnx.ml": 3})
        path.write_bytes(model.SerializeToString())

    on_host = LABELLING | (set() if draw is numbers else TEXT_OPS)
    return Entry(
        export, lambda: [{"X": draw(rows)} for rows in (0, 1, 64)], ("--max-batch", 64), on_host
    )


ENTRIES.update({name: entry(*pipeline) for name, pipeline in PIPELINES.items()})
