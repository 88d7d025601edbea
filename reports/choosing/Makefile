# How well `vprobe rank` chooses. From the repository's root: make -f reports/choosing/Makefile WORK=FOLDER
# WORK gets the data, the weights and the records. All of it takes about four hours of one core.
WORK ?= results/choosing
SHARED ?= ../shared
HERE := $(abspath reports/choosing)
FILES := $(abspath $(SHARED))
GRIDS = recipes fine-tuning tabular noise
MEASURE = vprobe measure --measures gap_score
SMALL = --data cifar10 --train-size 2000 --normalize cifar10

.PHONY: all data $(GRIDS) text report-mlp vgg-zoo nin-zoo public tables

all: $(GRIDS) text report-mlp vgg-zoo nin-zoo public tables

data:
	python $(HERE)/data.py $(FILES) $(WORK)

$(GRIDS): data
	cd $(WORK) && vprobe zoo train --grid $(HERE)/grids/$@.toml --out $@ --no-measure
	cd $(WORK) && $(MEASURE) $@ --out records/$@

text: data
	cd $(WORK) && python $(HERE)/text_zoo.py $(HERE)/grids/text.toml banking77-report text
	cd $(WORK) && $(MEASURE) text --model $(HERE)/text_zoo.py:Intents --data banking77-report \
		--tokenizer sentence-transformers/all-MiniLM-L6-v2 --out records/text

report-mlp: data
	cd $(WORK) && vprobe zoo train --grid $@ --out $@ --no-measure && $(MEASURE) $@ --out records/$@

vgg-zoo:
	$(MEASURE) $(FILES)/$@ --model $(FILES)/$@/nets.py:Vgg $(SMALL) --out $(WORK)/records/$@

nin-zoo:
	$(MEASURE) $(FILES)/$@ --model $(FILES)/$@/nets.py:Nin $(SMALL) --out $(WORK)/records/$@

public:
	vprobe zoo fetch public-cifar10 --from $(FILES) --out $(WORK)/$@
	$(MEASURE) $(WORK)/$@ --quick --out $(WORK)/records/$@
	$(MEASURE) $(WORK)/$@/atreides-k/base_cnn_*.pth --out $(WORK)/records/shallow

tables:
	python $(HERE)/tables.py $(WORK)/records $(HERE)
