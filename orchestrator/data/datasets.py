"""Named data sets. They are downloaded once into RAYMT_DATA; files already there are used as they are."""

import tarfile
from pathlib import Path

from orchestrator.config.languages import parse
from orchestrator.data import synthetic
from orchestrator.data.downloads import data_folder, download, hub_files
from orchestrator.errors import UserError, suggestion
from orchestrator.files import atomically

# Elliott et al. 2016, 2017; Barrault et al. 2018. For research use.
MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
MULTI30K = {"multi30k/train": "train", "multi30k/val": "val", "multi30k/test2016": "test_2016_flickr"}
MULTI30K_SHA256 = {
    "test_2016_flickr.cs.gz": "200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
    "train.cs.gz": "a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.cs.gz": "b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
}
WMT_TRAINING = {"wmt14/train": "wmt/wmt14", "wmt16/train": "wmt/wmt16"}  # on the Hugging Face hub
WMT_TESTS = {  # by their names in sacrebleu
    "wmt13/test": "wmt13",
    "wmt14/test": "wmt14/full",
    "wmt15/test": "wmt15",
    "wmt16/dev": "wmt16/dev",
    "wmt16/test": "wmt16",
    "wmt20/test": "wmt20",
}
NAMES = [*MULTI30K, *WMT_TRAINING, *WMT_TESTS, *synthetic.SPLITS]


def fetch(name: str, languages: tuple[str, ...]) -> list[Path] | dict[str, list[Path]]:
    """Files that hold all the languages, or the files of each."""
    if name in MULTI30K:
        return {language: [_multi30k(name, language)] for language in languages}
    if name in WMT_TESTS:
        return _wmt_test(name, languages)
    if name in WMT_TRAINING:
        others = [code for language in languages if (code := parse(language).code) != "en"]
        if len(others) != 1:
            raise UserError(f"{name} pairs one language with en; it has no {'-'.join(languages)}")
        return hub_files(WMT_TRAINING[name], f"{others[0]}-en/train-*.parquet")
    raise UserError(
        f"there is no file or data set {name}; {suggestion(name, NAMES, 'there are ' + ', '.join(NAMES))}"
    )


def _multi30k(name: str, language: str) -> Path:
    file = f"{MULTI30K[name]}.{parse(language).code}.gz"
    if file not in MULTI30K_SHA256:
        raise UserError(f"{name} has no {language}; it has cs, de, en and fr")
    return download(
        f"{MULTI30K_URL}/{file}", f"sha256:{MULTI30K_SHA256[file]}", data_folder() / "multi30k" / file
    )


def _wmt_test(name: str, languages: tuple[str, ...]) -> dict[str, list[Path]]:
    """Addresses, hashes and file names come from sacrebleu. Its SGML is read directly, to keep `origlang`."""
    from sacrebleu.dataset import DATASETS

    dataset, direction = DATASETS[WMT_TESTS[name]], "-".join(parse(each).code for each in languages)
    if direction not in dataset.langpairs:
        raise UserError(f"{name} has no {direction}; it has {', '.join(dataset.langpairs)}")
    members = dataset.langpairs[direction][:2]
    paths = [data_folder() / "wmt" / Path(member).name for member in members]
    for member, path in zip(members, paths, strict=True):
        if not path.is_file():
            assert dataset.data and dataset.md5
            url, md5 = dataset.data[0], dataset.md5[0]
            archive = download(url, f"md5:{md5}", path.with_name(f"{name.replace('/', '-')}.tgz"))
            with tarfile.open(archive) as files, atomically(path) as scratch:
                content = files.extractfile(next(each for each in files if Path(each.name) == Path(member)))
                assert content
                scratch.write_bytes(content.read())
    return {language: [path] for language, path in zip(languages, paths, strict=True)}
