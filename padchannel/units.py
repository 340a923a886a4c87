"""Quantities as people read them."""


def duration(seconds: float) -> str:
    """The two largest units, such as '3d 4h' or '5m 07s'."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def speed(images_per_second: float) -> str:
    return f"{images_per_second:,.{int(images_per_second < 100)}f}"
