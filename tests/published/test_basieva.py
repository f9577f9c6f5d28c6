import pytest

import qcog
from qcog.published import basieva


@pytest.mark.parametrize(("number", "sums"), [(1, [100.5, 100.3]), (2, [100.3, 99.5])])
def test_summary_tables_have_the_printed_sums(number, sums):
    table = basieva.table(number)
    assert table.groupby("stage", sort=False)["mean"].sum().tolist() == pytest.approx(sums)
    assert set(table.iloc[:, 4:].sum(axis=1)) == {100}


def test_tables_3_to_5_sum_to_100_and_table_6_is_refused():
    assert [basieva.table(number).iloc[:, 1].sum() for number in (3, 4, 5)] == [100] * 3
    with pytest.raises(qcog.InputError, match="1 to 5"):
        basieva.table(6)
