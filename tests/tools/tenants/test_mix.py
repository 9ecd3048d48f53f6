"""Mix files as people save them, and the partitions that each way of sharing gives a mix."""

import pytest

from accelemu.tools.tenants.mix import Tenant, load_mix
from accelemu.tools.tenants.sharing import CannotShare, arrange
from accelemu.uapi import InputError

SHAPE = "m = 8\nk = 16.0\nn = 32\n"
MIX = f'format = 1\nduration_ms = 5\n[[tenant]]\nname = "caméra"\n{SHAPE}period_ms = 2\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_mix_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "mix.toml"
    text = f'{MIX}[[tenant]]\n{SHAPE}priority = "Low"'
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    mix = load_mix(path)
    assert mix.duration_ms == 5
    assert mix.tenants == (
        Tenant(name="caméra", m=8, k=16, n=32, period_ms=2, priority="realtime"),
        Tenant(name="tenant2", m=8, k=16, n=32, priority="low"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "'tenant' is missing"),
        ("[[tenant]\n", "not valid TOML.*line 1"),
        (MIX.replace("format = 1", "format = 2"), "'format' is 2"),
        (MIX.replace("[[tenant]]", "[[tenants]]"), "did you mean 'tenant'"),
        (MIX.replace("period_ms", "period"), r"tenant 1 \('caméra'\): .*did you mean 'period_ms'"),
        (MIX.replace("m = 8", ""), "'m' is missing"),
        (MIX.replace("m = 8", 'm = "8"'), "'m' must be a whole number from 1 to 16,384, not '8'"),
        (MIX.replace("m = 8", "m = 1.5"), "'m' must be a whole number"),
        (MIX.replace("m = 8", "m = true"), "'m' must be a whole number"),
        (MIX.replace("= 2", "= nan"), "'period_ms' must be a number"),
        (MIX.replace("= 5", "= 0"), "'duration_ms' must be a number"),
        (MIX + "priority = 1", "'priority' must be one of realtime, high, normal, low"),
        (MIX + "duration_ms = 1", "put it above"),
        (MIX + f'[[tenant]]\nname = "caméra"\n{SHAPE}', "tenant 2: 'name' .* is also tenant 1's"),
        (f"[tenant.camera]\n{SHAPE}", r"write \[\[tenant\]\], then name = 'camera'"),
        (f"[[tenant]]\n{SHAPE}" * 17, "the most is 16"),
    ],
)
def test_an_error_names_the_file_and_the_field(tmp_path, text, message):
    path = tmp_path / "mix.toml"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=rf"mix\.toml: .*{message}"):
        load_mix(path)


def widths(way, kinds, total, check=lambda groups: None, **first):
    """Upper-case names are periodic, and `first` has more fields for the first."""
    tenants = [
        Tenant(name=name, m=1, k=1, n=1, period_ms=1 if name.isupper() else None, **fields)
        for name, fields in zip(kinds, [first, *[{}] * len(kinds)], strict=False)
    ]
    groups = arrange(way, tenants, total, check)
    return {"".join(tenant.name for tenant in group.tenants): group.width for group in groups}


def test_widths():
    assert widths("spatial", "Abc", 8) == {"A": 2, "b": 3, "c": 3}
    assert widths("spatial", "Abc", 4) == {"A": 1, "b": 2, "c": 1}
    assert widths("spatial", "AB", 8) == {"A": 4, "B": 4}
    assert widths("spatial", "Abc", 16, columns=1) == {"A": 1, "b": 8, "c": 7}
    assert widths("mixed", "Abc", 8) == {"A": 2, "bc": 6}
    assert widths("temporal", "Abc", 8, columns=1) == {"Abc": 8}


def test_partitions_shrink_until_they_can_be_placed():
    def even_or_one(groups):
        if any(group.width % 2 and group.width > 1 for group in groups):
            raise CannotShare("odd")

    assert widths("spatial", "Abc", 8, even_or_one) == {"A": 2, "b": 2, "c": 2}
    with pytest.raises(CannotShare, match="odd"):
        widths("spatial", "Abc", 8, even_or_one, columns=3)
    with pytest.raises(CannotShare, match="needs 5 partitions, and there is room for 4"):
        widths("spatial", "abcde", 4)
    with pytest.raises(CannotShare, match="'columns' need 9"):
        widths("spatial", "Ab", 8, columns=8)
