"""Work that has a cost of its own."""

import operator
import threading

from ._money import Money, encode_money
from ._work import Place, Work, is_called_off
from .event.v1.event_pb2 import OUTCOME_CANCELLED, OUTCOME_FAILED, OUTCOME_OK, Cost, Outcome


class Priced(Work):
    def __init__(self, inside: Place, event_id: str, price: Money | None) -> None:
        super().__init__(inside, event_id)
        self._price = price
        self._lock = threading.Lock()
        self._money: Money | None = None
        self._tokens = (0, 0)

    def charge(self, money: Money | None = None, *, input_tokens: int = 0, output_tokens: int = 0) -> None:
        if self._has_ended:
            raise RuntimeError("This work has ended, and its cost has been recorded.")
        if self._is_inherited:
            raise RuntimeError("Only the process that began this work can charge it. Charge a step of your own.")
        encode_money(money)
        with self._lock:
            sent, got = self._tokens
            tokens = (token_count(sent + token_count(input_tokens)), token_count(got + token_count(output_tokens)))
            if money:
                self._money = self._money + money if self._money else money
            self._tokens = tokens

    def _cost(self) -> Cost | None:
        money = self._money or self._price
        if money is None and not any(self._tokens):
            return None
        return Cost(money=encode_money(money), input_tokens=self._tokens[0], output_tokens=self._tokens[1])


def token_count(count: int) -> int:
    if not 0 <= (count := operator.index(count)) < 2**64:
        raise ValueError("A count of tokens must be from 0 to 2**64 - 1.")
    return count


def stated(price: Money | None) -> Cost | None:
    return None if price is None else Cost(money=encode_money(price))


def outcome(error: BaseException | None) -> Outcome:
    if error is None:
        return OUTCOME_OK
    return OUTCOME_CANCELLED if is_called_off(error) else OUTCOME_FAILED
