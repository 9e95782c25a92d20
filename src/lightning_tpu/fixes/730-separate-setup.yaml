title: Allow `setup_module` and `setup_optimizers` on XLA
fork_only: true
needs: [keep-parameters, gradient-clipping, supervised-launch]
symptom: Fabric refuses `setup_optimizers` with `XLAStrategy`.
cause: A move to the device used to replace the parameters that an optimizer holds.
change: They stay the same objects, so an optimizer can be built and set up before or after its module.
changelog:
  fabric:
    - Added support for `Fabric.setup_optimizers` with `XLAStrategy`
edits:
  fabric/fabric__optimizers.py: [Fabric._validate_setup_optimizers]
  fabric/strategies/strategy__optimizers.py: [Strategy._takes_optimizers_any_time]
  fabric/strategies/xla__optimizers.py: [XLAStrategy._takes_optimizers_any_time, XLAStrategy.setup_optimizer]
tests: [tests_fabric/strategies/test_xla_separate_setup.py]
