"""Settings."""

from tocsin.settings.section import Section


class ApnsSettings(Section):
    pass


class FcmSettings(Section):
    pass


class WebPushSettings(Section):
    pass
