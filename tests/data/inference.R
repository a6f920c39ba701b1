# Writes inference.json. Usage: Rscript inference.R FOLDER, where FOLDER holds the tables as CSV.
suppressMessages(for (name in c("sandwich", "car", "MASS", "nlme", "quantreg", "brglm2", "nnet",
                                "mgcv", "survey", "jsonlite")) library(name, character.only = TRUE))
read <- function(name) read.csv(file.path(commandArgs(TRUE)[1], paste0(name, ".csv")), na.strings = "")
grunfeld <- read("grunfeld"); macro <- read("us_macro"); engel <- read("engel"); anes <- read("anes96")
doctors <- read("british_doctors"); penguins <- na.omit(read("penguins"))
visits <- read("randhie")[seq(1, 20000, 40), ]
plain <- function(x) unname(as.matrix(x))
se <- function(v) unname(sqrt(diag(v)))
exact <- function(fit) { for (i in 1:25) fit <- update(fit, start = coef(fit)); fit }

rows <- function(fit) plain(cbind(
  fitted(fit), sapply(c("response", "pearson", "deviance", "working"), function(t) residuals(fit, t)),
  rstandard(fit), rstudent(fit), hatvalues(fit), cooks.distance(fit))[1:10, ])
about <- function(fit, data) list(
  rows = rows(fit), vif = plain(vif(fit, type = "terms"))[, 1],
  marginal = plain(Anova(fit, test.statistic = if (family(fit)$family == "binomial") "LR" else "F")),
  sequential = plain(anova(fit, test = if (family(fit)$family == "binomial") "Chisq" else "F")),
  predictor = with(predict(fit, data[1:5, ], se.fit = TRUE), plain(cbind(fit, se.fit))),
  hc2 = se(vcovHC(fit, "HC2")),
  two_way = se(vcovCL(fit, ~ island + year, type = "HC1")),
  newey_west = se(NeweyWest(fit, lag = 6, prewhite = FALSE)))

out <- list()
mass <- lm(body_mass_g ~ species * sex + flipper_length_mm, penguins, weights = bill_depth_mm)
sexed <- exact(glm(I(sex == "male") ~ species + bill_depth_mm + bill_length_mm, binomial("probit"), penguins))
sized <- exact(glm(body_mass_g ~ species * sex + flipper_length_mm, Gamma("log"), penguins))
suppressMessages(out$models <- lapply(list(mass = mass, sexed = sexed, sized = sized), about, penguins))
out$mass <- list(
  prediction = plain(predict(mass, penguins[1:5, ], interval = "prediction", level = 0.9,
                             weights = penguins$bill_depth_mm[1:5])[, 2:3]),
  confidence = plain(predict(mass, penguins[1:5, ], interval = "confidence", level = 0.9)[, 2:3]),
  hypothesis = plain(linearHypothesis(mass, c("speciesChinstrap = speciesGentoo", "2 * flipper_length_mm = 30"),
                                      vcov. = vcovHC(mass, "HC3"))[2, 3:4]),
  robust_terms = plain(Anova(mass, vcov. = vcovHC(mass, "HC3"))[1:4, ]),
  nested = plain(anova(update(mass, ~ sex), update(mass, ~ sex + species), mass)))

panel <- lm(invest ~ value + capital, grunfeld)
out$driscoll_kraay <- se(vcovPL(panel, ~ firm + year, lag = 3, adjust = FALSE))
design <- svydesign(~ firm, weights = ~ capital, data = grunfeld)
out$survey <- se(vcov(svyglm(invest ~ value, design)))

tight <- glm.control(1e-13, 200)
counts <- lapply(c(mdvis ~ disea, mdvis ~ disea + lncoins + physlm), function(f) glm.nb(f, visits, control = tight))
out$negative_binomial <- 2 * (logLik(counts[[2]])[1] - logLik(counts[[1]])[1])

jeffreys <- function(...) {
  fit <- glm(..., method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 5000, slowit = 0.5)
  list(coef = unname(coef(fit)), se = se(vcov(fit)))
}
gentoo <- I(1 * (species == "Gentoo")) ~ flipper_length_mm + island
out$firth <- list(logit = jeffreys(gentoo, binomial, penguins), probit = jeffreys(gentoo, binomial("probit"), penguins),
                  log = jeffreys(deaths * (age > 40) ~ factor(age) + smoke + offset(log(person_years)), poisson, doctors))
classes <- brmultinom(factor(species) ~ island + sex, data = penguins, type = "AS_mean", epsilon = 1e-12, maxit = 5000)
out$firth$multinomial <- list(coef = c(t(coef(classes))), se = se(vcov(classes)))

votes <- nnet::multinom(PID ~ selfLR + age + educ, anes, trace = FALSE, reltol = 1e-15, maxit = 5000)
out$multinomial_terms <- plain(Anova(votes))

series <- function(fit) list(
  coef = unname(coef(fit)), se = se(vcov(fit)),
  rho = unname(coef(fit$modelStruct$corStruct, FALSE)), loglik = logLik(fit)[1], aic = AIC(fit))
fine <- glsControl(tolerance = 1e-12, msTol = 1e-14, apVar = FALSE)
gapped <- grunfeld[(1:220) %% 7 != 0, ]
out$gls <- list(
  reml = series(gls(infl ~ tbilrate + unemp, macro, corAR1(), control = fine)),
  ml = series(gls(infl ~ tbilrate + unemp, macro, corAR1(), method = "ML", control = fine)),
  panel = series(gls(invest ~ value + capital, gapped, corAR1(0.5, ~ year | firm), varFixed(~ I(1 / value)),
                     method = "ML", control = fine)))

out$quantile <- lapply(c(0.1, 0.75), function(tau) {
  fit <- rq(foodexp ~ income, tau, engel, weights = 1 / sqrt(income))
  c(list(coef = unname(coef(fit))), sapply(c("iid", "nid", "ker"), function(kind)
    unname(summary(fit, se = kind)$coefficients[, 2]), simplify = FALSE))
})

profile <- function(p) {
  mu <- fitted(glm(mdvis ~ disea + lncoins, statmod::tweedie(p, 0), visits, control = tight))
  optimize(function(phi) sum(ldTweedie(visits$mdvis, mu, p, phi)[, 1]), c(0.5, 10), maximum = TRUE, tol = 1e-10)$objective
}
power <- optimize(profile, c(1.15, 1.9), maximum = TRUE, tol = 1e-9)$maximum
out$tweedie <- list(power = power, se = 1e-3 / sqrt(2 * profile(power) - profile(power - 1e-3) - profile(power + 1e-3)))

writeLines(toJSON(out, digits = 12, auto_unbox = TRUE, na = "null"), "inference.json")
