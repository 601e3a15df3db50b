"""Composes a sweep's config from conf/ and the command line. The only module that imports Hydra."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, OverrideParseException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.config.axes import flat_axes, setting_name
from orchestrator.config.catalog import SHIPPED, Catalog
from orchestrator.config.check import checked
from orchestrator.errors import UsageError, unknown
from orchestrator.known_secrets import remember_secrets
from orchestrator.records.config import ENGINE_AXES, SETTING_AXES, Compare, Config
from orchestrator.records.result import BACKEND, FIELDS, CellResult, setting_field
from orchestrator.terminal import show
from orchestrator.text import one_line

PRIMARY = "orchestrator"


class UserConfigsFirst(SearchPathPlugin):
    """Hydra searches --config-dir last, where a shipped file would silently replace the user's."""

    catalog = Catalog()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.catalog.user_dir:
            search_path.prepend("user", f"file://{self.catalog.user_dir}", SearchPathQuery(provider="main"))


def compose(overrides: Sequence[str], catalog: Catalog) -> Config:
    with _hydra(catalog), hydra.initialize_config_dir(str(SHIPPED), version_base="1.3"):
        composed = hydra.compose(PRIMARY, _all_for_hydra(overrides, catalog))
        config = checked(OmegaConf.to_container(composed, resolve=True, throw_on_missing=True), Config)
    remember_secrets(config)
    return config


def answer_hydra_flags(flags: Sequence[str], overrides: Sequence[str], catalog: Catalog) -> None:
    """Such as --cfg job."""

    def run_nothing(_: Any) -> None:
        raise UsageError(f"{' '.join(flags)} does not apply to a sweep; see --help")

    with suppress(UsageError):  # for its secrets. Hydra can show a config that is not valid
        compose(overrides, catalog)
    with _hydra(catalog), _through_the_terminal():
        sys.argv[1:] = [*_all_for_hydra(overrides, catalog), *flags]
        hydra.main(str(SHIPPED), PRIMARY, version_base="1.3")(run_nothing)()


def override(key: str, value: Any) -> str:
    """A command-line override that gives exactly this value."""

    def written(item: Any) -> str:
        if isinstance(item, list):
            return f"[{','.join(map(written, item))}]"
        if isinstance(item, dict):
            return "{" + ",".join(f"{name}:{written(inner)}" for name, inner in item.items()) + "}"
        if isinstance(item, str):
            return QuotedString(item.replace("${", "\\${"), Quote.single).with_quotes()
        return "null" if item is None else str(item)

    return f"{key}={written(value)}"


def key_and_value(argument: str) -> tuple[str, str]:
    """Of an override, with or without Hydra's `+`."""
    key, _, value = argument.lstrip("+").partition("=")
    return key, value


def narrowed_to(config: Config, results: Sequence[CellResult]) -> list[str]:
    """Overrides that leave the smallest grid with these cells in it, on whichever backend."""
    overrides = []
    for axis, values in flat_axes(config.grid).items():
        if values is not None and axis != BACKEND.name:
            is_setting = axis.partition(".")[0] in SETTING_AXES
            field = setting_field(setting_name(axis)) if is_setting else FIELDS[axis]
            if is_setting and not any(field.name in (result.settings or ()) for result in results):
                overrides.append(f"grid.{axis}=null")  # it is another engine's
                continue
            taken = [field.of(result) for result in results]
            overrides.append(override(f"grid.{axis}", distinct(taken)))
    if config.grid.get("images") and not config.grid.get("api"):  # the whole grid had their API
        overrides.append(override("workload.api", results[0].api))
    # An MLA twin in the whole grid may have implied dummy weights.
    return [*overrides, override("dummy_weights", any(result.dummy_weights for result in results))]


def distinct(values: Iterable[Any]) -> list[Any]:
    """The values of an axis, which may be mappings, each once."""
    return list({repr(value): value for value in values}.values())


def typed_compare_keys(overrides: Sequence[str]) -> set[str]:
    """The keys of `compare` that a command line sets. A sweep's file sets them all."""
    keys = set()
    for argument in overrides:
        key, _ = key_and_value(argument)
        section, _, rest = key.partition(".")
        if section == "sweep" or (section == "compare" and not rest):
            return set(Compare.__struct_fields__)
        if section == "compare":
            keys.add(rest.partition(".")[0])
    return keys


def names_cpu_size(overrides: Sequence[str]) -> bool:
    return any(key == "sweep" and name.startswith("cpu/") for key, name in map(key_and_value, overrides))


def at_cpu_size(overrides: Sequence[str], catalog: Catalog) -> list[str] | None:
    """The same command line with a shipped sweep swapped for its CPU size, if it has one."""
    for position, argument in enumerate(overrides):
        key, name = key_and_value(argument)
        shipped = catalog.files("sweep").get(name) == SHIPPED / "sweep" / f"{name}.yaml"
        if key == "sweep" and shipped and name in catalog.files("sweep/cpu"):
            return [*overrides[:position], f"+sweep=cpu/{name}", *overrides[position + 1 :]]
    return None


@contextmanager
def _through_the_terminal() -> Iterator[None]:
    """Hydra prints by itself."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    finally:
        show(printed.getvalue().removesuffix("\n"))


@contextmanager
def _hydra(catalog: Catalog) -> Iterator[None]:
    UserConfigsFirst.catalog = catalog
    Plugins.instance().register(UserConfigsFirst)
    try:
        yield
    except OverrideParseException as error:
        key, _ = key_and_value(error.override)  # the value may be a secret
        raise UsageError(f"cannot parse the override of {key}; quote it: \"{key}='TEXT'\"") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        raise UsageError(one_line(str(error).partition("Config search path")[0])) from None


def _all_for_hydra(overrides: Sequence[str], catalog: Catalog) -> list[str]:
    """`url=` is short for a backend of kind `endpoint`, as the only one."""
    arguments = []
    for argument in overrides:
        key, value = key_and_value(argument)
        if key == "url":
            arguments += [override("backends.endpoint.url", value.strip("'\"")), "backend=endpoint"]
        else:
            arguments.append(argument)
    return [_for_hydra(argument, catalog) for argument in arguments]


def _for_hydra(argument: str, catalog: Catalog) -> str:
    """Lets the schema, which can suggest a name, judge keys in place of Hydra's `+` rule."""
    key, value = key_and_value(argument)
    if key.startswith("~"):
        return argument
    if "=" not in argument:
        raise UsageError(f"'{argument}' is not key=value; a list takes no spaces, as in grid.input_len=[1,2]")
    if key in ("sweep", "workload") and not value.startswith("{"):
        folder, _, name = f"{key}/{value}".removesuffix(".yaml").rpartition("/")
        if name not in catalog.files(folder):
            raise unknown(
                key, value, catalog.files(key), f", or add --config-dir DIR for DIR/{key}/{name}.yaml"
            )
        # Naming the package here makes a sweep file's header line optional.
        return f"+sweep@_global_={value}" if key == "sweep" else f"workload={value}"
    if key in ENGINE_AXES:
        key = f"grid.{key}"
    if key.startswith("grid.") and value != "null" and not value.startswith("["):
        value = f"[{value}]"
    return f"++{key}={value}"
