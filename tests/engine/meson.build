suites += {
  'engine': [
    files('batch_test.cpp', 'best_test.cpp', 'custom_policy_test.cpp', 'drafters_test.cpp', 'exchange_test.cpp'),
    files('experts_test.cpp', 'forward_test.cpp', 'harness.cpp', 'layer_study_test.cpp', 'read_ahead_test.cpp'),
    files('nvme_test.cpp', 'placement_test.cpp', 'prompt_tiers_test.cpp', 'reuse_test.cpp', 'sharing_test.cpp', 'pinning_test.cpp', 'speculation_test.cpp'),
    files('../io/faults.cpp', 'fault_test.cpp', 'hybrid_test.cpp', 'mtp_test.cpp', 'overlap_test.cpp', 'property_test.cpp', 'soak_test.cpp'),
    files('loan_test.cpp', 'shortlist_test.cpp'),
    cufile_mock,
  ],
  # Apart, so that ThreadSanitizer's build needs only one format.
  'threads': files('threads_test.cpp'),
}
