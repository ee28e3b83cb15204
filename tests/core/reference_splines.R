# Write reference_splines.json: fits of criterion (16), with time rescaled to [0, 1].
#
# Needs mgcv, gss and jsonlite. From the root of the repository:
#
#     Rscript tests/core/reference_splines.R
#
# The stored numbers are from mgcv 1.8-41 and gss 2.2-3.

suppressPackageStartupMessages({
  library(mgcv)
  library(gss)
})

COLUMNS <- list(
  growth = list(t = "age", y = "height", curve = "child"),
  cd4 = list(t = "month", y = "cd4", curve = "subject"),
  chickweight = list(t = "Time", y = "weight", curve = "Chick"),
  mcycle = list(t = "times", y = "accel", curve = "obs")
)
GRID <- data.frame(u = seq(0, 1, length.out = 41))
UNSCALED <- gam.control(scalePenalty = FALSE) # so that sp multiplies the integral itself

# A bundled data set, with the weight 1 / (n m_i) that (16) gives each reading of curve i.
readings <- function(name) {
  table <- read.csv(file.path("bayesmean", "datasets", paste0(name, ".csv")))
  with(lapply(COLUMNS[[name]], function(column) table[[column]]), data.frame(
    t, y,
    u = (t - min(t)) / diff(range(t)),
    w = 1 / (length(unique(curve)) * ave(y, curve, FUN = length))
  ))
}

case <- function(name, r, lam, selected, fit, ...) {
  t <- readings(name)$t
  list(
    r = r, lam = lam, selected = selected, t = min(t) + diff(range(t)) * GRID$u,
    fit = as.vector(predict(fit, GRID)), ..., columns = COLUMNS[[name]], data = name
  )
}

# With as many terms as distinct times, the thin-plate basis holds the exact minimiser.
fixed <- function(name, r, lam) {
  data <- readings(name)
  k <- length(unique(data$u))
  fit <- gam(y ~ s(u, bs = "tp", m = r, k = k),
    data = data, weights = w, sp = lam, control = UNSCALED
  )
  case(name, r, lam, "fixed", fit)
}

# Each row is its own curve. The sd is gss's, since mgcv's lacks the prior's variance between knots.
reml <- function(name) {
  data <- readings(name)
  knots <- sort(unique(data$u))
  fit <- gam(y ~ s(u, bs = "cr", k = length(knots)),
    data = data, knots = list(u = knots), method = "REML",
    control = gam.control(scalePenalty = FALSE, newton = list(conv.tol = 1e-10))
  )
  full <- ssanova0(y ~ u, data = data, type = list(u = list("cubic", c(0, 1))), method = "m")
  lam <- unname(fit$sp) / nrow(data)
  stopifnot(abs(10^(full$nlambda - full$theta) / nrow(data) / lam - 1) < 1e-5)
  case(name, 2, lam, "REML", fit,
    se_full_process = as.vector(predict(full, GRID, se.fit = TRUE)$se.fit),
    edf = sum(fit$edf), sigma2 = fit$sig2
  )
}

settings <- expand.grid(
  lam = c(1e-6, 1e-4, 1e-2), r = 1:3, name = c("growth", "cd4", "chickweight"),
  stringsAsFactors = FALSE
)
cases <- c(Map(fixed, settings$name, settings$r, settings$lam), list(reml("mcycle")))
lines <- vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE, digits = NA)
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "tests/core/reference_splines.json")
