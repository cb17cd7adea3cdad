# The paper's experiments. ARGS adds overrides to every command, as in `make paper ARGS=logger=wandb`.
PAPER ?= outputs/paper
CFDBENCH ?= data/cfdbench
# The flow that is swept: dam or cavity.
FLOW ?= dam
DATA_dam = $(DAM)
DATA_cavity = $(CAVITY)

# A sweep shares its models with the study of the same flow.
SWEEP = $(BIN)/latentda study experiment=paper_$(FLOW) data.path=$< models=$(PAPER)/$(FLOW)/models \
	sweep=$(subst -,_,$(@:sweep-%=%)) out=$(PAPER)/$(FLOW)/$@ $(ARGS)

.PHONY: paper sweep-alpha sweep-beta sweep-learning-rate sweep-covariance cfdbench

paper: $(PAPER)/dam/report.html $(PAPER)/cavity/report.html ## The paper's experiments 1 to 7, on both flows

$(PAPER)/dam/report.html: | $(DAM) $(INSTALLED)
	$(BIN)/latentda study experiment=paper_dam data.path=$(DAM) out=$(@D) $(ARGS)

$(PAPER)/cavity/report.html: | $(CAVITY) $(INSTALLED)
	$(BIN)/latentda study experiment=paper_cavity data.path=$(CAVITY) out=$(@D) $(ARGS)

sweep-alpha: $(DATA_$(FLOW)) | $(INSTALLED) ## Sweep the weight of the observable head
	$(SWEEP)

sweep-beta: $(DATA_$(FLOW)) | $(INSTALLED) ## Sweep the weight of the regressor's latent loss
	$(SWEEP)

sweep-learning-rate: $(DATA_$(FLOW)) | $(INSTALLED) ## Sweep the assimilation's learning rate
	$(SWEEP)

sweep-covariance: $(DATA_$(FLOW)) | $(INSTALLED) ## Sweep R against B
	$(SWEEP)

cfdbench: | $(INSTALLED) ## Download CFDBench's dam and cavity
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cfdbench]'
	$(BIN)/python scripts/download_cfdbench.py $(CFDBENCH) dam cavity
