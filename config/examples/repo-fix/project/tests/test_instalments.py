import unittest
from datetime import date

from invoicing.schedule import instalments


class Instalments(unittest.TestCase):
    def test_an_even_amount_is_split_equally(self):
        plan = instalments(9000, 2, date(2027, 12, 15))
        self.assertEqual(plan, [(date(2027, 12, 15), 4500), (date(2028, 1, 15), 4500)])

    def test_earlier_instalments_carry_the_odd_cents(self):
        amounts = [amount for _, amount in instalments(10001, 3, date(2027, 1, 1))]
        self.assertEqual(amounts, [3334, 3334, 3333])

    def test_a_short_month_is_due_on_its_last_day(self):
        dates = [due for due, _ in instalments(300, 3, date(2028, 1, 31))]
        self.assertEqual(dates, [date(2028, 1, 31), date(2028, 2, 29), date(2028, 3, 31)])
