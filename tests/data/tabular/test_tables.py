import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest

import dre_jax as dj
from dre_jax.data.tabular.schema import Schema
from dre_jax.data.tabular.tables import read_table

REFERENCE_CSV = (
    "site,dose,côté,y\nNA,1.5,é,0.5\nNA,,b,1.25\n007,2.25,b,2.5\n007,3,é,3.5\nz,100,c,9.5\n"
)
SCHEMA = Schema("y", "site")


def serialize_table(write_fn):
    buffer = io.BytesIO()
    write_fn(
        pd.read_csv(
            io.StringIO(REFERENCE_CSV), dtype={"site": str}, keep_default_na=False, na_values=[""]
        ),
        buffer,
    )
    return buffer.getvalue()


FILE_VARIANTS = {
    "semicolons.csv": REFERENCE_CSV.replace(",", ";").replace(".", ",").encode(),
    "tabs.tsv": REFERENCE_CSV.replace(",", "\t").encode(),
    "bom.csv": REFERENCE_CSV.encode("utf-8-sig"),
    "windows.csv": REFERENCE_CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf16.csv": REFERENCE_CSV.encode("utf-16"),
    "title.csv": ("Trial of 2020, final\n\n" + REFERENCE_CSV).encode(),
    "blank rows.csv": REFERENCE_CSV.replace("\n", "\n\n,,,\n").encode(),
    "header.csv": REFERENCE_CSV.replace("site,", " SITE , ").replace(",y", ", Y").encode(),
    "units.csv": re.sub(r"(?m)^(\w+,[\d.]+)", r"\1 mg", REFERENCE_CSV).encode(),
    "period.csv": REFERENCE_CSV.replace("2.25,b", "2.25,b.").encode(),
    "na.csv": REFERENCE_CSV.replace(",,", ",NA,").encode(),
    "question.csv": REFERENCE_CSV.replace(",,", ",?,").encode(),
    "compressed.csv.gz": gzip.compress(REFERENCE_CSV.encode()),
    "book.xlsx": serialize_table(
        lambda frame, buffer: frame.to_excel(buffer, index=False, startrow=2)
    ),
    "columns.parquet": serialize_table(pd.DataFrame.to_parquet),
}


def write_and_read(directory, content, name="table.csv", schema=SCHEMA):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    parsed = read_table(directory / name, schema)
    return parsed.encoder.fit(parsed.data.rows[parsed.data.domains < parsed.data.domains.max()])


def test_encoding_is_fitted_on_given_rows(tmp_path):
    data, encoding, *_ = write_and_read(tmp_path, REFERENCE_CSV)
    assert data.domain_names == ("007", "NA", "z")
    assert data.features == ("dose", "côté=b", "côté=é")
    assert (encoding.columns[0].mean, encoding.target.mean) == (2.25, 1.9375)
    assert data.inputs()[1].tolist() == [0, 1, 0]
    assert data.inputs()[4, 1:].tolist() == [0, 0]


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variant_equals_reference_csv(tmp_path, name):
    expected, actual = (
        write_and_read(tmp_path, REFERENCE_CSV).data,
        write_and_read(tmp_path, FILE_VARIANTS[name], name).data,
    )
    assert actual.fingerprint == expected.fingerprint
    assert actual.domain_names == expected.domain_names
    assert actual.features == expected.features


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            REFERENCE_CSV.replace("2.25", "2.2S"),
            r"Row 4, column 'dose': '2.2S' is not a valid number",
        ),
        (REFERENCE_CSV.replace("2.25", '"1,234"'), "decimals or thousands"),
        ("site,dose,y\na,5%,0.5\nz,7%,0.1\n", "'5%' is not a valid number"),
        (
            REFERENCE_CSV.replace(",y", ",outcome"),
            "no column y. Its columns: site, dose, côté, outcome",
        ),
        (REFERENCE_CSV.replace("côté", "Dose"), "two columns named"),
        ("site,dose,y\n", "no rows"),
        (REFERENCE_CSV + "Total,106.75,,17.25\n", "Row 7 .* totals"),
        ("site,dose,y\na,1,1\na,2,2\na,3,3\nz,1,1\n", "Set data.task"),
        ("site,dose,y\na,1,1,7,8\n", "line 2"),
        (
            "site,tag,y\n"
            + "".join(f"{'az'[index % 2]},p{index % 1050}x,1\n" for index in range(6300)),
            "1,050 categories, over the limit of 1,000",
        ),
        (
            "site,dose,y\n" + "".join(f"a,1,class {index}\n" for index in range(1001)),
            "The target 'y' has 1,001 classes",
        ),
        (
            REFERENCE_CSV.replace(",3,", ",-999,"),
            "Row 5, column 'dose': -999 .*missing_values=-999",
        ),
        (REFERENCE_CSV.replace("9.5", "9999"), "column 'y': 9999 looks like a code"),
        (REFERENCE_CSV.replace("100", "1e39"), r"Row 6, column 'dose': 1e\+39 is out of scale"),
        (REFERENCE_CSV.replace("1.5,é", '1.5,"é').replace("3,é", '3,é"'), "Rows 2 to 5 .* quote"),
        (
            "site,dose,y\n" + "".join(f"a,{index} {'mk'[index % 2]}g,1\n" for index in range(12)),
            "'dose' has the units mg, kg",
        ),
        ("site,dose,split,y\na,1,train,0\nz,2,later,1\n", "Row 3, column 'split'.*'later'"),
    ],
    ids=range(17),
)
def test_ambiguous_table_is_rejected(tmp_path, content, message):
    with pytest.raises(dj.UserError, match=message):
        write_and_read(tmp_path, content)


def test_rows_without_target_are_counted(tmp_path):
    data = write_and_read(tmp_path, "site,dose,y\na,1,0\na,2,1\na,3,?\nz,4,1\n").data
    assert data.counts == {"rows_without_target": 1}
    assert data.notes == ("1 rows have no target, and were skipped.",)


def test_numeric_class_labels_compare_by_value(tmp_path):
    data = write_and_read(tmp_path, "site,dose,y\na,1,0\na,2,1.0\nz,4,1\n").data
    assert data.classes == ("0", "1")
    assert data.labels.tolist() == [0, 1, 1]


def test_numeric_categories_compare_by_value(tmp_path):
    content, schema = (
        "site,pain,y\na,1,0\na,1.0,1\na,02,0\nz,2.0,1\n",
        SCHEMA._replace(categorical=["pain"]),
    )
    data = write_and_read(tmp_path, content, schema=schema).data
    assert data.features == ("pain=1", "pain=2")
    assert data.inputs()[:, 1].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("code", "declaration"), [("-999.0", "-999"), ("Lost", "dose=lost")])
def test_declared_missing_value_equals_empty_cell(tmp_path, code, declaration):
    schema = SCHEMA._replace(missing_values=[declaration])
    actual = write_and_read(tmp_path, REFERENCE_CSV.replace(",,", f",{code},"), schema=schema)
    assert actual.data.fingerprint == write_and_read(tmp_path, REFERENCE_CSV).data.fingerprint


@pytest.mark.parametrize("doses", [(-9, -4, 3), (40, 71, 99), (-1, 0, 1), (450, 700, 999)])
def test_code_within_range_of_measurements_is_accepted(tmp_path, doses):
    content = "site,dose,y\n" + "".join(f"a,{dose},0.5\n" for dose in doses) + "z,,1\n"
    assert write_and_read(tmp_path, content).encoding.columns[0].mean == np.mean(doses)


@pytest.mark.parametrize(
    "cells",
    [
        ("1,234.5", "-0.5"),
        ("1.234,5", "-0,5"),
        ("1\xa0234,5", "-0,5"),
        ("1234.5", "\N{MINUS SIGN}0.5"),
    ],
)
def test_unambiguous_number_formats_are_read(tmp_path, cells):
    content = "site,dose,y\n" + "".join(f'a,"{cell}",0.5\n' for cell in cells * 6) + "z,,1\n"
    assert write_and_read(tmp_path, content).encoding.columns[0].mean == 617


def test_quoted_line_break_is_accepted(tmp_path):
    assert len(write_and_read(tmp_path, REFERENCE_CSV.replace(",c,", ',"c,\nd",')).data) == 5


def test_several_sheets_require_selection(tmp_path):
    def write_sheets(frame, buffer):
        with pd.ExcelWriter(buffer) as writer:
            frame[:2].to_excel(writer, sheet_name="2021", index=False)
            frame[2:].iloc[:, ::-1].to_excel(writer, sheet_name="2022", index=False)

    content = serialize_table(write_sheets)
    with pytest.raises(dj.UserError, match=r"sheets 2021, 2022.*data\.sheets"):
        write_and_read(tmp_path, content, "book.xlsx")
    actual = write_and_read(tmp_path, content, "book.xlsx", SCHEMA._replace(sheets=["*"]))
    assert actual.data.fingerprint == write_and_read(tmp_path, REFERENCE_CSV).data.fingerprint


@pytest.mark.parametrize("name", ["book.xlsx", "columns.parquet", "compressed.csv.gz"])
def test_truncated_file_is_named(tmp_path, name):
    with pytest.raises(dj.UserError, match=f"{name} cannot be read"):
        write_and_read(tmp_path, FILE_VARIANTS[name][:-30], name)


def test_real_heart_disease_table_loads(shared_data):
    schema = Schema("disease", "hospital", task="classification", missing_values=["-9"])
    data = read_table(shared_data / "heart_disease.csv", schema).data
    assert (len(data), len(data.domain_names), len(data.features)) == (920, 4, 13)
