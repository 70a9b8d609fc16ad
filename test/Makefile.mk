include test/unit/Makefile.mk
include test/fabric/Makefile.mk
include test/sim/Makefile.mk
