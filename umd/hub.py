"""Finds a model's files: in a folder, or on huggingface.co through its standard client.

A path always wins over a hub name, so that nothing is fetched for a model that is already here.
"""

import logging
import re
import sys
from http import HTTPStatus
from pathlib import Path

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.extras import require

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+))?")


@attrs.frozen
class Repository:
    """A folder, or `OWNER/NAME` on the hub."""

    name: str
    extra: str
    """The extra to name if the hub's client is not installed."""

    @property
    def local(self) -> bool:
        return Path(self.name).is_dir()

    def get(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise InputError(f"{self.name} has no {file}")
        return path

    def find(self, file: str) -> Path | None:
        """The path of one of its files, fetched if need be; or None if it has no such file."""
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise InputError(f"{self.name}: the file {file} would lie outside the model's folder")
        if self.local:
            path = Path(self.name, file)
            return path if path.is_file() else None
        return self._download(file)

    def _download(self, file: str) -> Path | None:
        hub = require("huggingface_hub", self.extra)
        utils = require("huggingface_hub.utils", self.extra)
        if not sys.stderr.isatty():
            utils.disable_progress_bars()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It logs every retry.
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except Exception as error:  # Its errors share no base with those of its HTTP library.
            no_model = isinstance(error, utils.RepositoryNotFoundError)
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == HTTPStatus.NOT_FOUND and not no_model:
                return None
            offline = isinstance(error, utils.LocalEntryNotFoundError)
            if offline and hub.try_to_load_from_cache(self.name, file) is hub._CACHED_NO_EXIST:
                return None
            if isinstance(error, utils.GatedRepoError):
                why = "it is gated; accept its terms there, and run `hf auth login`"
            elif no_model:
                why = "there is no such model, or it is private"
            else:
                why = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name} is no folder here, and its {file} could not be fetched from "
                f"huggingface.co: {why}"
            ) from None


def locate(name: str, extra: str) -> Repository | Path:
    """A folder or `OWNER/NAME` as a repository; a file or `OWNER/NAME/FILE` as a path."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        return Repository(str(path), extra)
    if path.is_file():
        return path
    match = _HUB_NAME.fullmatch(name)
    if match is None or Path(path.parts[0]).is_dir():
        raise InputError(
            f"'{name}': no such file or folder. A model on the hub is OWNER/NAME, and one of its "
            "files OWNER/NAME/FILE"
        )
    repository = Repository(match["repository"], extra)
    return repository.get(match["file"]) if match["file"] else repository
