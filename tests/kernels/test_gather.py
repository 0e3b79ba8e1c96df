import pytest
import torch

DTYPES = [torch.bool, torch.int8, torch.bfloat16, torch.float32, torch.int64, torch.complex128]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (1,), (2,), (3, 5), (700,)])
@pytest.mark.parametrize("id_dtype", [torch.int32, torch.int64])
def test_any_table(backend, dtype, shape, id_dtype, on_any_threads):
    table = (9 * torch.randn(21, *shape)).round().to(dtype)[1:]
    for count in (0, 50):
        rows = torch.randint(20, (count,), dtype=id_dtype)
        gathered = on_any_threads(backend.gather_rows, table, rows)
        assert (gathered.dtype, gathered.shape) == (dtype, (count, *shape))
        assert gathered.tolist() == [table[row].tolist() for row in rows.tolist()]


def test_a_lazy_conjugate_keeps_its_values(backend):
    table = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert backend.gather_rows(table, torch.tensor([1, 0])).tolist() == [3 + 4j, 1 - 2j]


@pytest.mark.parametrize("backend", ["reference", "cpu"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
@pytest.mark.parametrize("shape", [(), (0,), (3, 5), (700,)])
def test_putting_rows_changes_no_other(backend, dtype, shape):
    table, values = ((9 * torch.randn(count, *shape)).to(dtype) for count in (20, 12))
    rows, expected = torch.randperm(20, dtype=torch.int32)[:12], table.tolist()
    for row, value in zip(rows.tolist(), values.tolist(), strict=True):
        expected[row] = value
    backend.put_rows(table, rows, values)
    assert table.tolist() == expected
