"""Found in place of Ray by Python processes under `tunefork run`. Replaces itself with the alias."""

from tunefork import _alias

_alias.take_over()
