"""Settings for the events feed and its webhooks."""

from lifecycle.settings.kinds import Section


class EventSettings(Section):
    pass
