"""The vendors whose exports are recognised. To add one, describe it as a `Vendor` in a module, and list it here."""

from service.importer.vendors.amplitude import AMPLITUDE
from service.importer.vendors.ga4 import GA4, GA4_BY_FIVETRAN
from service.importer.vendors.gameanalytics import GAMEANALYTICS
from service.importer.vendors.mixpanel import MIXPANEL, MIXPANEL_BY_FIVETRAN
from service.importer.vendors.playfab import PLAYFAB
from service.importer.vendors.posthog import POSTHOG
from service.importer.vendors.segment import SEGMENT
from service.importer.vendors.unity import UNITY

VENDORS = [
    GA4,
    GA4_BY_FIVETRAN,
    AMPLITUDE,
    SEGMENT,
    MIXPANEL,
    MIXPANEL_BY_FIVETRAN,
    POSTHOG,
    UNITY,
    PLAYFAB,
    GAMEANALYTICS,
]
"""The first vendor that recognises a file reads it."""
