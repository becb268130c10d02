"""The built-in list of events that are not play, because they happen to a player while the game is closed.

Such an event is stored, and counts for value, segments and experiments. It is never a session, a return or an active
day. Names are matched as words, so `push_sent`, `Push Sent` and `pushSent` are one entry.
"""

import hashlib
import re
from functools import lru_cache

_CHANNEL = r"(push|notification|notif|e ?mail|sms|whatsapp|webhook|newsletter)(e?s)?( (notification|message)s?)?"
_OUTSIDE_CHANNEL = r"(e ?mail|sms|whatsapp|newsletter|push|notification)s?( (notification|message))?"
_SUBSCRIPTION = r"(subscription|sub|trial|membership|vip|plan)s?"
_EXPERIMENT = r"(experiment|exp|ab|a b|abtest|ab test|a b test|test group|variant|holdout)s?"
_REFUND = (
    r"((app store|play store|order|purchase|payment|iap|transaction|charge|subscription) )?"
    r"(refunds?|refunded|charge ?backs?|voided)( (issued|processed|completed|received|purchase))?"
)

_KINDS = {
    "messages": [
        rf"(\w+ )?{_CHANNEL} (sent|send|scheduled|queued|delivered|delivery|received?|deferred|dropped|failed"
        r"|bounced?|dismiss(ed)?)",
        rf"(sent|send|received?|delivered) {_CHANNEL}",
        rf"(\w+ )?{_OUTSIDE_CHANNEL} (open(ed)?|(link )?click(ed)?|marked as spam|unsubscribed?)",
        r"campaign (sent|send|delivery|delivered|received|bounced|open|link click|marked spam)",
        r"audience (entered|exited)|trait computed|unsubscribed?|out of game send",
        r"(appboy|braze|iterable|one ?signal|airship|customer io) .+",
    ],
    "uninstalls and updates": [
        r"((app|application|game) )?uninstall(s|ed)?( detected)?",
        r"app (removed?|clear data)|(ae|(amplitude )?application|app|os) updated?",
    ],
    "renewals and cancellations": [
        rf"((app store|play store) )?{_SUBSCRIPTION} (auto )?(renew(ed|als?)?|cancel+(ed|ations?)?|uncancel+ed"
        r"|expired?|expirations?|convert(ed)?|lapsed|paused|billing issue)",
        rf"(renew|cancel) {_SUBSCRIPTION}",
        r"(auto |did )?renew(als?|ed)|(auto|did) renew|(un)?cancel+ations?|expirations?|billing issue",
        r"recurring (payment|charge)s?|rebills?|rc \w+( \w+)* event|rc (renewal|cancellation|expiration)",
    ],
    "refunds": [_REFUND],
    "experiment assignments": [
        rf"{_EXPERIMENT} (group |variant )?(assign(ed|ments?)?|enrol+(ed|ments?)|allocat(ed|ions?)|bucketed)",
        rf"assign(ed)? (to )?{_EXPERIMENT}|experiment (started|viewed|exposure)|feature flag called",
    ],
    "attribution": [
        r"(install |app )?(re ?)?attribut(ed|ions?)( (callback|changed|updated?|received|data|postback))?",
        r"(adjust|apps ?flyer|af|branch|singular|kochava|tenjin|mmp|skan|skad ?network) "
        r"((re ?)?install|uninstall|(re ?)?attribution|re ?engagement|callback|postback|conversion( data)?)( \w+)?",
        r"(install )?postbacks?",
    ],
}
_NOT_PLAY = re.compile("|".join(f"(?:{pattern})" for patterns in _KINDS.values() for pattern in patterns))
_IS_REFUND = re.compile(_REFUND)

LIST_VERSION = hashlib.sha256(_NOT_PLAY.pattern.encode()).hexdigest()[:8]
"""It changes with the list. A store that was built under another version is rebuilt when it is next opened."""


def words(name: str) -> str:
    """Return a name in lower case, with a space between its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


@lru_cache(maxsize=4096)
def is_listed(name: str) -> bool:
    """Say whether a name is on the built-in list."""
    return _NOT_PLAY.fullmatch(words(name)) is not None


@lru_cache(maxsize=4096)
def names_a_refund(name: str) -> bool:
    """Say whether an event of this name gives money back, as `refund` and `Order Refunded` do."""
    return _IS_REFUND.fullmatch(words(name)) is not None
