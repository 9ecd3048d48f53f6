import codecs

import pytest

from accelemu.firmware.profile import STATUSES, builtin_profiles, load_profile
from accelemu.tools.machine import load_profiles
from accelemu.uapi import InputError

MINE = 'base = "hexagon-v79"\ndescription = "café"\n[vtcm]\nbytes = 4194304\n'


@pytest.mark.parametrize("name", builtin_profiles())
def test_every_figure_that_is_not_assumed_names_its_source(name):
    [profile] = load_profiles([name])
    assert profile.name == name
    for key, figure in profile.figures.items():
        assert figure.status in STATUSES
        assert figure.source or figure.status == "assumed", key


@pytest.mark.parametrize(
    "data",
    [
        MINE.encode(),
        codecs.BOM_UTF8 + MINE.replace("\n", "\r\n").encode(),
        MINE.replace("\n", "\r\n").encode("utf-16"),
        MINE.encode("utf-16-be"),
        MINE.encode("cp1252"),
    ],
    ids=["plain", "notepad", "powershell", "no-bom", "ansi"],
)
def test_a_profile_opens_however_it_was_saved(tmp_path, data):
    (tmp_path / "mine.toml").write_bytes(data)
    [profile] = load_profiles([tmp_path / "mine.toml"])
    assert (profile.name, profile.description) == ("mine", "café")
    assert profile.figures["vtcm.bytes"].value == 4 << 20
    assert profile.figures["hvx.threads"] == load_profile("hexagon-v79").figures["hvx.threads"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bytes", "byts", "unknown key 'vtcm.byts'; did you mean 'vtcm.bytes'"),
        ("[vtcm]", "[vtmc]", "unknown key 'vtmc.bytes'; did you mean 'vtcm.bytes'"),
        ("description", "descripton", "did you mean 'description'"),
        ("4194304", '"4 MiB"', "'vtcm.bytes' must be a whole number, not '4 MiB'"),
        ("4194304", "-1", "'vtcm.bytes' must be from"),
        ("4194304", "nan", "must be a whole number"),
        ("4194304", '{ valeu = 1, status = "assumed" }', "did you mean 'value'"),
        ("4194304", '{ value = 4096, status = "guessed" }', "must be one of measured"),
        ("4194304", "", r"not valid TOML.*line 4"),
        ("v79", "v97", "unknown 'base'"),
        ('base = "hexagon-v79"', 'family = "hexagon"', "is missing"),
        ('base = "hexagon-v79"', "", "'family' is missing"),
        ("base", "format = 2\nbase", "reads format 1"),
    ],
)
def test_a_bad_profile_names_the_file_and_the_key(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(MINE.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        load_profiles([tmp_path / "mine.toml"])
