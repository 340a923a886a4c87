"""The head of a group's report: the paper's claims and figures beside ours, or why they are not."""

from collections import defaultdict
from collections.abc import Sequence

from padchannel.analysis import claims, published
from padchannel.analysis.claims import Claim, Finding
from padchannel.analysis.comparison import Arm, split_arms
from padchannel.analysis.names import listed, model_title
from padchannel.analysis.statistics import gain_test, mean_gain, weighted_sum, welch_test
from padchannel.analysis.table import Table, change, interval, number, percent, probability

THE_CLAIMS = (
    "The paper claims that PadChannel gains accuracy (+0.208 points on ResNet50, and +0.063 over "
    "its four models), lowers the variance, converges faster (ResNet50 reaches 75.75% 3 epochs "
    "sooner) and costs next to nothing (at most 2.155% more MACs)."
)
_RULES = (
    "Replicated: the interval is above zero, and p (one-sided, with Holm's correction over a "
    "claim's models) is under 0.05. Contradicted: the interval is below zero{}. A cost is "
    "replicated if its interval is under {}%, and contradicted if over. Pooled rows weigh the "
    "models equally. Convergence is the epoch at which each run first reaches Figure 4's level. "
    "Time is each run's median training epoch, on one kind of device if that is recorded."
)
_BY_SIZE = ", or holds zero and rules out the published figure"


def verdict_sentence(claim: Claim) -> str:
    """The pooled verdict with its figures, and then each model's."""
    if not claim.findings:
        return f"{claim.name}: not measured, as that needs {claim.needs}."
    widest = max(claim.findings, key=lambda each: (each.ours is not None, len(each.models)))
    sentence = f"{claim.name}: {widest.verdict} for {subject(widest.models)}"
    if widest.ours:
        ours = f"{_amount(widest.ours.value, claim)} {claim.unit}".replace(" %", "%")
        theirs = (
            "" if widest.published is None else f"; published {_amount(widest.published, claim)}"
        )
        sentence += f" (ours {ours}, {_bounds(widest, claim, '95% interval ')}{theirs})"
    others = defaultdict(list)
    for each in claim.findings:
        if each is not widest:
            others[each.verdict].append(subject(each.models))
    clauses = [f"{verdict} for {listed(names)}" for verdict, names in others.items()]
    return "; ".join([sentence, *clauses]) + "."


def claims_table(judged: Sequence[Claim], by_size: bool) -> Table:
    rows = [
        [
            f"{claim.name} ({claim.unit}): {subject(each.models)}",
            _amount(each.published, claim),
            _amount(each.value, claim),
            _bounds(each, claim),
            probability(each.holm_p, 3),
            each.verdict,
        ]
        for claim in judged
        for each in claim.findings
    ]
    header = ["Claim", "Published", "Ours", "95% interval", "p", "Verdict"]
    note = _RULES.format(_BY_SIZE if by_size else "", claims.NEGLIGIBLE)
    return Table("claims", "The paper's claims", header, rows, [note])


def published_tables(arms: Sequence[Arm], differences: str) -> list[Table]:
    paper = split_arms(published.published_runs())
    return [_gains_table(arms, paper, differences), _means_table(arms, paper, differences)]


def _means_table(arms: Sequence[Arm], paper: Sequence[Arm], differences: str) -> Table:
    header = ["Architecture", "Runs", "Ours", "Published", "Diff", "95% interval"]
    notes = ["Mean best top-1. Published is Kim's Table 1. The interval is Welch's.", differences]
    means = Table("versus-published", "Means beside the published ones", header, [], notes)
    for arm in arms:
        for theirs in (each for each in paper if each.title == arm.title):
            cells = percent(arm.mean), percent(theirs.mean), change(arm.mean - theirs.mean)
            bounds = interval(welch_test(arm.best, theirs.best))
            means.rows.append([arm.title, str(arm.n), *cells, bounds])
    return means


def _gains_table(arms: Sequence[Arm], paper: Sequence[Arm], differences: str) -> Table:
    header = ["Model", "Ours", "Our interval", "Published", "Its interval", "Diff", "95% interval"]
    notes = ["PadChannel's gain. The difference allows for both studies' seeds.", differences]
    gains = Table("gains", "Gains beside the published ones", header, [], notes)
    own, others = (claims.best_accuracies(claims.with_pad_channel(each)) for each in (arms, paper))
    own = {model: sides for model, sides in own.items() if model in others}
    for models, test in claims.each_and_pooled(own, gain_test).items():
        their_test = gain_test(*(others[model] for model in models))
        gain, their_gain = (mean_gain(*(side[m] for m in models)) for side in (own, others))
        difference = change(gain - their_gain), interval(weighted_sum([test, their_test], [1, -1]))
        both = change(gain), interval(test), change(their_gain), interval(their_test)
        gains.rows.append([subject(models), *both, *difference])
    return gains


def subject(models: Sequence[str]) -> str:
    return model_title(models[0]) if len(models) == 1 else f"{len(models)} models pooled"


def _amount(value: float | None, claim: Claim) -> str:
    return number(value, f"+.{claim.digits}f")


def _bounds(finding: Finding, claim: Claim, prefix: str = "") -> str:
    test = finding.ours
    return "exact" if test and test.low == test.high else prefix + interval(test, claim.digits)
