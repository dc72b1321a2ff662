"""The everyday operations of `pyspark.pandas`, against pandas itself."""

import pandas as pd
import pytest

TABLE = pd.DataFrame(
    {
        "k": ["a", "b", "a", "c", "b", "a"],
        "n": [3, 1, 4, 1, 5, 9],
        "x": [2.5, None, 1.0, 8.0, 2.0, 8.5],
        "t": pd.date_range("2024-01-30", periods=6),
    }
)

OPERATIONS = """
t[t.n > 2]
t.assign(y=t.n * 2 + t.x)
t.loc[1:3, ["k", "x"]]
t.iloc[1:3]
t.head(2)
t.tail(2)
t.sort_values(["n", "k"]).reset_index(drop=True)
t.set_index("k").sort_index().index.to_numpy().tolist()
t.rename(columns={"n": "m"}).drop(columns=["t"])
t.fillna({"x": 0.0})
t.dropna()
t.x.ffill()
t.x.interpolate()
t.isna().sum()
t.drop_duplicates("k").sort_index()
t[["n", "x"]].mean()
t[["n", "x"]].agg(["min", "max"]).sort_index()
t[["n", "x"]].describe().loc[["count", "mean", "std", "max"]]
t[["n", "x"]].corr()
t.n.cumsum()
t.n.rank().sort_index()
t.n.shift(1)
t.x.diff()
t.x.pct_change().head(1)
t.n.rolling(2).mean()
t.n.expanding().sum()
t.x.ewm(alpha=0.5).mean()
t.n.nlargest(2)
t.n.idxmax()
t.n.nunique()
t.n.mode()
t.n.skew()
t.n.prod()
t.n.clip(2, 4)
t.n.isin([1, 4])
t.n.astype(str)
t.n.apply(lambda n: n + 1)
t.n.where(t.n > 2)
t.k.map({"a": "x", "b": "y", "c": "z"})
t.k.replace("a", "z")
t.k.value_counts().sort_index()
t.k.str.upper()
t.k.str.contains("a")
t.k.astype("category").cat.codes
t.t.dt.month
t.t.dt.dayofweek
t.t.dt.strftime("%d/%m")
t.groupby("k").n.sum().sort_index()
t.groupby("k").agg({"n": "max", "x": "mean"}).sort_index()
t.groupby("k").size().sort_index()
t.groupby("k").n.cumsum().sort_index()
t.groupby("k").n.transform(lambda n: n - n.min()).sort_index()
t.groupby("k").filter(lambda group: len(group) > 1).sort_index()
t.merge(t[["k", "n"]], on="k").sort_values(["k", "n_x", "n_y"]).reset_index(drop=True)
t[["n"]].join(t[["x"]]).sort_index()
t.pivot_table(index=["k"], columns="n", values="x", aggfunc="sum").sort_index().loc[["a"]].sum(axis=1)
t.melt("k", ["n"]).sort_values(["k", "value"]).reset_index(drop=True)
t[["n", "x"]].T
t.set_index("t").n.resample("1M").sum().sort_index().to_numpy().tolist()
t.query("n > 3")
api.concat([t, t], ignore_index=True).n
api.get_dummies(t.k, dtype="int64")
api.to_datetime(t.t.dt.strftime("%Y-%m-%d"))
t.shape
""".strip().split("\n")


@pytest.fixture(scope="module")
def on_spark(engine):
    import pyspark.pandas as ps

    return {"api": ps, "t": ps.from_pandas(TABLE)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_gives_what_pandas_gives(on_spark, operation):
    expected, result = eval(operation, {"api": pd, "t": TABLE}), eval(operation, on_spark)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(result.to_pandas(), expected, check_dtype=False, check_index_type=False)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(result.to_pandas(), expected, check_dtype=False, check_names=False)
    else:
        assert result == pytest.approx(expected)
