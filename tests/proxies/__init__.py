"""End-to-end tests of `counterfoil proxy`. The ledger comes from the plugin `services` in tools/python/tests."""

import os

# a2a-sdk's own spans would go to whatever tracer provider another test has set.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
