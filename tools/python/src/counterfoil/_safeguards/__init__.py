"""Taking nothing on the operator's word: checking records, signing them, and holding the ledger to its promises."""
