import unittest
from datetime import date

from invoicing.printing import format_cents
from invoicing.schedule import instalments


class Instalments(unittest.TestCase):
    def test_an_even_amount_is_split_equally(self):
        plan = instalments(9000, 2, date(2027, 12, 15))
        self.assertEqual(plan, [(date(2027, 12, 15), 4500), (date(2028, 1, 15), 4500)])

    def test_cents_have_two_digits(self):
        self.assertEqual(format_cents(4505), "45.05")
