"""Sentences about events that are not play and money that is left out, for commands, the report and the dashboard."""

from schemas.status import LeftOutMoney, Uncounted

_NAMES_SHOWN = 12
_CAUSES = {
    "no_rate": "the currency has no rate. Add it to rates under [value]",
    "unreadable": "the value cannot be read as an amount, or is too large to be one",
    "sandbox": "the purchase was made in a sandbox",
    "invalid_receipt": "the receipt failed validation",
    "duplicate": "the transaction had been counted already",
    "unmatched": "the event does not match the rule of [value]",
}


def play_sentences(uncounted: Uncounted) -> list[str]:
    if not uncounted.not_play:
        return []
    names = [f'"{name}" ({events:,})' for name, events in uncounted.not_play.items()]
    listed = ", ".join(names[:_NAMES_SHOWN]) + (", and more" if names[_NAMES_SHOWN:] else "")
    return [
        f"These events are not play, so they count only for revenue, segments and experiments: {listed}. "
        "To count a name from the built-in list as play, add it to play in game.toml."
    ]


def money_sentences(uncounted: Uncounted) -> list[str]:
    if uncounted.no_revenue:
        return [
            "Revenue is zero, because no event matches [value] in game.toml. If players have paid, check that its "
            "event and property are the names that your events have, and run `onemore rebuild`."
        ]
    return _currency_sentences(uncounted) + [_left_out(each) for each in uncounted.money]


def sentences(uncounted: Uncounted) -> list[str]:
    return money_sentences(uncounted) + play_sentences(uncounted)


def _currency_sentences(uncounted: Uncounted) -> list[str]:
    remedy = "Under [value], set currency, and give rates for the others."
    if uncounted.mixed_currencies:
        return [
            f"Amounts have just come in several currencies ({', '.join(uncounted.mixed_currencies)}). Revenue is not "
            f"right until the trainer has counted it again in {uncounted.mixed_currencies[0]} alone. {remedy}"
        ]
    if uncounted.assumed_currency:
        return [
            "The amounts are in several currencies, and the definition names none, so revenue counts only the "
            f"commonest, {uncounted.assumed_currency}. {remedy}"
        ]
    return []


def _left_out(money: LeftOutMoney) -> str:
    amounts = "1 amount" if money.amounts == 1 else f"{money.amounts:,} amounts"
    if money.total is not None:
        amounts += f" ({money.total:,.2f} {money.currency or 'in all'})"
    if money.cause == "never_played":
        return f"Daily revenue has {amounts} from ids that have never played, and so are in no list of players."
    return f"Revenue leaves out {amounts}, because {_CAUSES[money.cause]}."
