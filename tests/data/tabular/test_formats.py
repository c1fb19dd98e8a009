import pytest

from dre_jax.data.tabular.formats import is_table_file


@pytest.mark.parametrize(
    "name", ["a.csv", "a.TSV", "a.b.csv.gz", "a.tsv.xz", "a.ods", "a.xls", "a.xlsm", "a.parquet"]
)
def test_is_table_file_accepts_table_suffix(name):
    assert is_table_file(name)


@pytest.mark.parametrize("name", ["a.png", "a.csv.png", "a.tar.gz", "a.zip", "csv"])
def test_is_table_file_rejects_other_suffix(name):
    assert not is_table_file(name)
