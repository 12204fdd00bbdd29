"""Amounts of money, which are never rounded."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from .event.v1 import scope_pb2

Number = str | int | Decimal

_SMALLEST = Decimal("0.000001")
_LARGEST = Decimal("9223372036854.775807")


def exact(number: Number) -> Decimal:
    if isinstance(number, bool) or not isinstance(number, str | int | Decimal):
        raise TypeError(f'{number!r} is not an exact number. Write it as text such as "1.50", an int or a Decimal.')
    try:
        value = Decimal(number)
    except InvalidOperation:
        raise ValueError(f"{number!r} is not a number.") from None
    if not value.is_finite():
        raise ValueError(f"{number!r} is not a finite number.")
    return value


@dataclass(frozen=True, init=False, repr=False)
class Money:
    """An amount such as `Money("1.50", "EUR")`, with at most six decimal places."""

    micros: int
    currency: str

    def __init__(self, amount: Number, currency: str) -> None:
        value = exact(amount)
        if not 0 <= value <= _LARGEST:
            raise ValueError(f"Money must be from 0 to {_LARGEST}, and {amount} is not.")
        # A fraction, because arithmetic on decimals rounds as the program's decimal context says.
        if 0 < value < _SMALLEST or (micros := Fraction(value) * 1_000_000).denominator != 1:
            raise ValueError(f"{amount} has more than six decimal places. Round it first.")
        if not re.fullmatch("[A-Z0-9]{3,12}", currency):
            raise ValueError(f"{currency!r} is not a currency such as EUR: 3 to 12 capital letters and digits.")
        object.__setattr__(self, "micros", int(micros))
        object.__setattr__(self, "currency", currency)

    @property
    def amount(self) -> Decimal:
        return Decimal(f"{self.micros}e-6")

    def __add__(self, other: "Money") -> "Money":
        if other.currency != self.currency:
            raise ValueError(f"{self.currency} and {other.currency} cannot be added.")
        return Money(f"{self.micros + other.micros}e-6", self.currency)

    def __repr__(self) -> str:
        return f"Money('{self.amount}', '{self.currency}')"


def encode_money(money: Money | None) -> scope_pb2.Money | None:
    if money is None:
        return None
    if not isinstance(money, Money):
        raise TypeError(f'{money!r} is not money. Write it as Money("1.50", "EUR").')
    return scope_pb2.Money(micros=money.micros, currency=money.currency)
