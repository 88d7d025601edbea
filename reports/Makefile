# Every report, with the command that makes it. Run from the repository's root: make -f reports/Makefile RULE
# The DIB zoos' records are committed, so to train one again, delete its runs folder first.
SHARED ?= ../shared
# FROM="--from DIR" takes local copies of the public models.

AUTHORS = --column train_accuracy=train_accuracy_toagg --column test_accuracy=test_accuracy_toagg \
	--column train_loss=-train_loglike_toagg --column test_loss=-test_loglike_toagg \
	--column V=-train_d_H_Q_xCz_toagg --column sharpness=train_sharp_mag_toagg
LABEL = sed -i "1i Recomputed from the authors' published per-model results, not from models trained here.\n"
PAPERS = v_minimality,v_minimality_minus,entropy,path_norm,gradient_variance,sharpness
ONE_FIT = --measures v_minimality --set v_minimality.repeats=1
# The run of one-axis-mlp with the usual settings and seed 0.
FIRST_RUN = d86bfb486b45

OTHERS = entropy path_norm gradient_variance sharpness \
	dziugaite curvature margins db_mixup frobenius_product gi_score gi_score_intra nc1 pac_bayes \
	pac_bayes_magnitude rankme spectral_product v_description_length v_minimality_minus \
	v_minimality_noiseless v_sufficiency weightwatcher_alpha

.PHONY: public public-tables jiang-mnist table2 one-axis-mlp table4 paper authors-code dib dib-tables

public:
	vprobe zoo fetch public-cifar10 $(FROM)
	vprobe measure public-cifar10 --measures v_minimality,gap_score,v_information_lost --out reports/public-cifar10
	vprobe measure public-cifar10 --measures "$$(echo $(OTHERS) | tr ' ' ,)" --quick --out reports/public-cifar10

public-tables:
	python reports/leaderboard/table.py

jiang-mnist:
	vprobe zoo train --grid jiang-mnist --workers 2 --out results/jiang-mnist
	vprobe correlate results/jiang-mnist --measures $(PAPERS) --models reports/jiang-mnist/models.csv

table2:
	vprobe correlate reports/jiang-mnist/models.csv --measures $(PAPERS) --out reports/jiang-mnist/table2.md

one-axis-mlp:
	vprobe zoo train --grid one-axis-mlp --workers 2 --out results/one-axis-mlp
	vprobe measure results/one-axis-mlp $(ONE_FIT) --protocol paper --out results/one-axis-mlp/paper
	vprobe correlate results/one-axis-mlp --models reports/one-axis-mlp/models.csv
	for fit in fast:6 fast:12 fast:24 fast:48 fast:96 paper:25 paper:50 paper:100 paper:200; do \
		vprobe measure results/one-axis-mlp/$(FIRST_RUN) $(ONE_FIT) --set v_minimality.precision=float32 \
			--protocol $${fit%:*} --set v_minimality.epochs=$${fit#*:} --out results/probe-epochs || exit 1; \
	done
	vprobe correlate results/probe-epochs --models reports/one-axis-mlp/epochs.csv

table4:
	python reports/one-axis-mlp/table4.py reports/one-axis-mlp

paper:
	vprobe correlate $(SHARED)/tables/nin-sweep.csv $(AUTHORS) \
		--column V-=-train_d_H_Qm_xCz_toagg --column V+=-train_d_H_Qp_xCz_toagg \
		--column entropy=train_y_pred_ent_toagg --column path_norm=train_path_norm_toagg \
		--column gradient_variance=train_var_grad_toagg \
		--measures V,V-,V+,entropy,path_norm,gradient_variance,sharpness --hparams datasize,lr,dropout,encoder,zdim \
		--max-train-loss 0.01 --test-size 10000 --out reports/paper/table2.md --plots reports/paper/plots
	for sweep in nin-sweep nin-sweep-2; do \
		vprobe correlate $(SHARED)/tables/$$sweep.csv $(AUTHORS) --measures V,sharpness --hparams datasize,lr,dropout,encoder \
			--by dropout --max-train-loss 0.01 --out reports/paper/$$sweep-by-dropout.md; \
	done
	for limit in 0.01 0.02; do \
		vprobe correlate $(foreach axis,weight-decay z-dim vib lr dropout,$(SHARED)/tables/one-axis-$(axis).csv) \
			$(AUTHORS) --measures V,sharpness --by source --max-train-loss $$limit \
			--out reports/paper/table4-below-$$limit.md; \
	done
	$(LABEL) reports/paper/table*.md reports/paper/*-by-dropout.md

authors-code:
	python reports/paper/authors_code.py $(SHARED)

dib:
	for grid in table1 table3 beta-mini sufficiency-mini; do \
		vprobe zoo train --grid dib-$$grid --out reports/dib-$${grid%-mini}/runs; \
	done

dib-tables:
	python reports/dib-table1/tables.py
	vprobe zoo summary reports/dib-table3/runs --by data,regularizer,stochastic,dropout,weight_decay,max_epochs \
		--columns train_accuracy,test_accuracy,v_minimality --out reports/dib-table3/table.md
	vprobe zoo summary reports/dib-beta/runs --by beta --out reports/dib-beta/table.md --out reports/dib-beta/plot.png \
		--columns v_minimality,worst_case_gap,digit_test_accuracy,train_accuracy,worst_case_train_accuracy,digit_train_accuracy
	vprobe zoo summary reports/dib-sufficiency/runs --by head_width --out reports/dib-sufficiency/table.md \
		--columns width_1_train_loss,width_2_train_loss,width_4_train_loss,width_8_train_loss,width_16_train_loss
