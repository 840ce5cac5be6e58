# SPDX-License-Identifier: GPL-2.0
#
# The commands that people type. Kbuild builds the modules.

KERNEL ?= stock

# Everything runs in the build root, with what the scripts have put in the cache.
tool = scripts/in-root "$$(scripts/prepare out)/tools/release/ironband-$(1)"
bench_options = $${CARD:+--card "$$CARD"} $${WORKLOAD:+--workload "$$WORKLOAD"}

# What is typed after "make" stays text, and does not reach Kbuild.
export FILTER LIST JOBS JSON CARD WORKLOAD KDIR
unexport MAKEFLAGS

.PHONY: help run test test-full test-install stress fuzz bench profile lint format deb \
	modules modules_install kernel-patch rustdoc rust-analyzer clean tools
.NOTPARALLEL:
.DEFAULT_GOAL := $(if $(value KDIR),modules,help)

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "make %-16s %s\n", $$1, $$2 }' Makefile

run: ## Boot two guests and send traffic between them
	@scripts/demo

test: ## Run the tests, or those whose names contain FILTER=TEXT; LIST=1 only names them
test-full: ## The same, in every combination of stacks and cards; it resumes on the same commit
test test-full: tools
ifeq ($(value LIST),)
	@scripts/prepare modules stock
	@scripts/prepare modules debug
endif
	@$(call tool,test) $(if $(filter test-full,$@),--full --resume) $${LIST:+--list} \
		$${JOBS:+--jobs "$$JOBS"} $${FILTER:+-- "$$FILTER"}

test-install: tools ## Install the packages and the fabric as users would, and remove them
	@scripts/prepare packages
	@scripts/prepare disk
	@scripts/prepare dkms
	@$(call tool,test) --install $${FILTER:+-- "$$FILTER"}

stress: tools ## Run traffic through upheavals on the debug kernel, for MINUTES=30 on CARD=cx3
	@scripts/prepare modules debug
	@export MINUTES=$${MINUTES:-30}; $(call tool,test) --full -- "$${CARD:-cx3}/stress"

fuzz: ## Fuzz the wire formats and state machines for MINUTES=5
	@scripts/fuzz

bench: tools ## Measure Ironband against the C stack; JSON=FILE saves the figures
	@scripts/prepare modules stock
	@$(call tool,bench) $${JSON:+--json "$$JSON"} $(bench_options)

profile: tools ## Show which functions run the instructions of WORKLOAD=udp-send, in each stack
	@scripts/prepare modules stock
	@WORKLOAD=$${WORKLOAD:-udp-send}; $(call tool,bench) --profile --quick $(bench_options)

lint: ## Run rustfmt, clippy, rustdoc, checkpatch and shellcheck, and compile the manual's examples
	@scripts/lint

format: ## Run rustfmt and keep its changes
	@scripts/lint format

deb: ## Build the Debian packages, in build/deb
	@scripts/prepare packages build/deb
	@ls build/deb/*.deb

modules: ## Build the modules for KERNEL=stock or debug, or for your own kernel in KDIR=DIR
ifneq ($(value KDIR),)
	@scripts/kdir modules
else
	@scripts/prepare modules "$(KERNEL)"
	@ls "$$(scripts/prepare out)/$(KERNEL)"/modules/*.ko
endif

modules_install: ## Install what was built for KDIR, under INSTALL_MOD_PATH=DIR if that is given
	@scripts/kdir modules_install

kernel-patch: ## Write ironband.patch, which adds the stack to Linux 7.3
	@scripts/kernel-patch ironband.patch
	@echo "Wrote ironband.patch. Apply it in the kernel's source with: patch -p1"

rustdoc: ## Build the API reference
	@scripts/prepare rustdoc

rust-analyzer: ## Write rust-project.json for the kernel code
	@scripts/prepare rust-project

clean: ## Remove what was built from this checkout; the build root and the kernels stay
	@scripts/prepare clean

tools:
	@scripts/prepare tools
