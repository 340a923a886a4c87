"""Runs from the launches that other programs logged. A resumed launch continues its run."""

import math
import posixpath
from collections.abc import Iterable

from padchannel.analysis.names import BASELINE, PAD_CHANNEL, parse_names
from padchannel.analysis.run import Conditions, Options, Run
from padchannel.analysis.sources.launches import LoggedLaunch
from padchannel.config import TrainConfig
from padchannel.errors import InputError
from padchannel.runs.folder import Metrics
from padchannel.runs.record import IMAGENET_SIZE

#: Arguments that do not decide a result, besides those that our own settings know as such.
_BOOKKEEPING = {"distributed", "dist_backend", "gpu", "local_rank", "pad_channel", "rank"}
_DEFAULTS = TrainConfig().recipe()

#: The launches of one run, in order.
Chain = list[LoggedLaunch]


def runs_from_launches(launches: Iterable[LoggedLaunch], options: Options) -> list[Run]:
    chains: list[Chain] = []
    strays: list[Chain] = []
    idle = []
    for launch in launches:
        if _argument(launch, "test_only"):
            continue
        if not launch.results:
            idle.append(launch)
        elif min(launch.results) == 0:
            chains.append([launch])
        elif chain := _resumed_in_same_file(launch, chains + strays):
            chain.append(launch)
        else:
            strays.append([launch])
    # A job that a scheduler restarted has a log file for each launch, in any order of names.
    for stray in sorted(strays, key=lambda chain: min(chain[0].results)):
        if chain := _resumed_in_other_file(stray[0], chains):
            chain.extend(stray)
        else:
            chains.append(stray)
    productive = {launch.path for chain in chains for launch in chain}
    chains += {launch.path: [launch] for launch in idle if launch.path not in productive}.values()
    return [_run(chain, options) for chain in chains]


def _argument(launch: LoggedLaunch, name: str) -> object:
    return (launch.arguments or {}).get(name)


def _could_continue(launch: LoggedLaunch, chain: Chain) -> bool:
    names = ("model", "variant", "pad_channel", "seed")
    return all(_argument(launch, name) == _argument(chain[-1], name) for name in names)


def _wrote_checkpoint(launch: LoggedLaunch, chain: Chain) -> bool:
    checkpoint, folder = _argument(launch, "resume"), _argument(chain[-1], "output_dir")
    return bool(checkpoint) and posixpath.normpath(str(folder)) == posixpath.normpath(
        posixpath.dirname(str(checkpoint))
    )


def _resumed_in_same_file(launch: LoggedLaunch, chains: list[Chain]) -> Chain | None:
    candidates = [
        chain
        for chain in chains
        if chain[-1].path == launch.path and _could_continue(launch, chain)
    ]
    certain = [chain for chain in candidates if _wrote_checkpoint(launch, chain)]
    if certain:
        return certain[-1]
    # Otherwise only the last run can be meant, and not if it had finished by an earlier epoch.
    if candidates and not _finished(candidates[-1]):
        return candidates[-1]
    return candidates[0] if len(candidates) == 1 else None


def _resumed_in_other_file(launch: LoggedLaunch, chains: list[Chain]) -> Chain | None:
    candidates = [
        chain
        for chain in chains
        if _could_continue(launch, chain)
        and _wrote_checkpoint(launch, chain)
        and _stopped_before(min(launch.results), chain)
    ]
    return candidates[0] if len(candidates) == 1 else None


def _stopped_before(epoch: int, chain: Chain) -> bool:
    """Whether a run was cut off after reaching that epoch, or ended just before it."""
    results = _results(chain)
    return epoch - 1 in results and (epoch not in results or not _finished(chain))


def _results(chain: Chain) -> dict[int, Metrics]:
    """Where a resume repeats epochs, the later result stands."""
    results = {epoch: result for launch in chain for epoch, result in launch.results.items()}
    return dict(sorted(results.items()))


def _finished(chain: Chain) -> bool | None:
    epochs = _argument(chain[-1], "epochs")
    return epochs - 1 in _results(chain) if isinstance(epochs, int) else chain[-1].ended


def _run(chain: Chain, options: Options) -> Run:
    results = _results(chain)
    seed = _argument(chain[0], "seed")
    launches = f", {len(chain)} launches" if len(chain) > 1 else ""
    return Run(
        *logged_names(chain[0], options),
        conditions=_conditions(chain, options),
        source=" + ".join(dict.fromkeys(str(launch.path) for launch in chain)),
        history=results,
        seed=seed if isinstance(seed, int) else None,
        identity=tuple((n, each["val_acc1"], each.get("val_acc5")) for n, each in results.items()),
        finished=_finished(chain),
        partial=len(results) <= max(results, default=-1),
        provenance=("timm's summary" if chain[0].by_timm else "console log") + launches,
    )


def logged_names(launch: LoggedLaunch, options: Options) -> tuple[str, str]:
    """The model and variant."""
    if launch.arguments is None:
        model, variant = options.model, options.variant
    else:
        model = str(launch.arguments.get("model"))
        padded = launch.arguments.get("pad_channel")
        variant = PAD_CHANNEL if padded else str(launch.arguments.get("variant") or BASELINE)
    if model is None:
        lacking = "args.yaml beside it" if launch.by_timm else "Namespace line"
        raise InputError(
            f"{launch.path} has no {lacking} to say what was trained. "
            "Name it, for example with --model resnet50 --variant baseline."
        )
    try:
        return parse_names(model, variant)
    except InputError as error:
        raise InputError(f"{launch.path}: {error}.") from None


def _conditions(chain: Chain, options: Options) -> Conditions:
    if chain[0].arguments is None:
        return Conditions(file=chain[0].path)
    recipes = [_recipe(launch, options) for launch in chain]
    settings = {}
    for name in dict.fromkeys(name for recipe in recipes for name in recipe):
        values = [recipe.get(name) for recipe in recipes]
        # A run whose recipe changed on the way belongs with neither recipe's runs.
        steady = name == "epochs" or all(value == values[0] for value in values)
        settings[name] = values[-1] if steady else " then ".join(dict.fromkeys(map(str, values)))

    # A log does not say what its dataset was, but the number of steps gives away the size.
    path, steps = settings.pop("data_path", None), chain[0].steps_per_epoch
    batch, processes = settings.get("batch_size"), settings.get("world_size")
    full_imagenet = None
    if steps and isinstance(batch, int) and isinstance(processes, int) and batch * processes > 0:
        full_imagenet = steps == math.ceil(IMAGENET_SIZE[1] / (batch * processes))
    place = str(path or "unnamed")
    return Conditions(
        settings,
        dataset=(path, steps),
        dataset_name=place,
        dataset_description=place + (f", {steps:,} steps an epoch" if steps else ""),
        full_imagenet=full_imagenet,
        by_timm=chain[0].by_timm,
    )


def _recipe(launch: LoggedLaunch, options: Options) -> dict[str, object]:
    """A fork's own arguments are kept, since we cannot know that they change nothing."""
    unimportant = (_BOOKKEEPING | set(TrainConfig.model_fields)) - {*_DEFAULTS, "data_path"}
    recipe = ({} if launch.by_timm else _DEFAULTS) | {
        name: value
        for name, value in (launch.arguments or {}).items()
        if name not in unimportant and name not in options.ignore
    }
    for name in recipe.keys() & {"opt", "lr_scheduler"}:  # The script ignores their letter case.
        recipe[name] = str(recipe[name]).lower()
    if "data_path" in recipe:
        recipe["data_path"] = posixpath.normpath(str(recipe["data_path"]))
    return recipe
