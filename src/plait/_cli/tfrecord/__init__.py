"""TFRecord files, which the commands read themselves: past any damage, and with no spec."""
