# Writes references.json. Run it in this folder, with the packages lme4 and survey.
#
# survey.csv is simulated: six strata, one with a single PSU and one without women.
# egsingle.csv.gz is `egsingle` of the R package mlmRev, GPL (>= 2), from the US Sustaining
# Effects study.
suppressMessages({
  library(lme4)
  library(survey)
})
options(survey.lonely.psu = "adjust")
out <- list()

pupils <- read.csv("egsingle.csv.gz")
fit <- lmer(
  math ~ year + lowinc + black + (year | schoolid) + (year | childid), pupils,
  control = lmerControl(optimizer = "bobyqa")
)
out$egsingle_fixed <- fixef(fit)
out$egsingle_se <- sqrt(diag(as.matrix(vcov(fit))))
out$egsingle_schoolid <- VarCorr(fit)$schoolid
out$egsingle_childid <- VarCorr(fit)$childid
out$egsingle_sigma <- sigma(fit)

people <- read.csv("survey.csv")
designs <- list(
  stratified = svydesign(~psu, strata = ~stratum, weights = ~weight, nest = TRUE, data = people),
  weighted = svydesign(~person, weights = ~weight, data = people)
)
for (name in names(designs)) {
  means <- svyby(~y, ~t, designs[[name]], svymean)
  out[[paste0(name, "_mean")]] <- coef(means)
  out[[paste0(name, "_se")]] <- SE(means)
  out[[paste0(name, "_df")]] <- degf(designs[[name]])
}
design <- designs$stratified
domains <- svyby(~y, ~ t + sex, design, svymean, covmat = TRUE)
out$domains_mean <- coef(domains)
out$domains_se <- SE(domains)
out$domains_df <- c(degf(subset(design, sex == "f")), degf(subset(design, sex == "m")))
difference <- cbind(-diag(4), diag(4))
out$difference_se <- sqrt(diag(difference %*% vcov(domains) %*% t(difference)))
line <- svyglm(y ~ t + age, design)
out$age <- c(coef(line)["age"], SE(line)["age"])

numbers <- sapply(out, function(x) paste(signif(c(x), 10), collapse = ", "))
rows <- paste0('  "', names(out), '": [', numbers, "]", collapse = ",\n")
writeLines(c("{", rows, "}"), "references.json")
