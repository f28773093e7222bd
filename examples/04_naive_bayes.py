# %% [markdown]
# # 4. Naive Bayes and zero counts
#
# Naive Bayes assumes that, given a row's class, its columns are independent. Each column then needs only a small
# table for each class, and learning is counting. Here are eight messages.

# %%
import pandas as pd
from sklearn.datasets import load_wine

from platelet import compare, diagram, fit
from platelet.models import naive_bayes

mail = pd.DataFrame(
    [
        ("spam", "yes", "yes", "no"),
        ("spam", "yes", "yes", "no"),
        ("spam", "yes", "no", "no"),
        ("spam", "yes", "yes", "no"),
        ("ham", "no", "no", "yes"),
        ("ham", "yes", "no", "yes"),
        ("ham", "no", "yes", "no"),
        ("ham", "no", "no", "yes"),
    ],
    columns=["kind", "prize", "urgent", "meeting"],
)
model = naive_bayes(mail, "kind")
picture = diagram(model, mail)
picture.save("naive_bayes.svg")
picture

# %% [markdown]
# A new message mentions a prize, says that it is urgent, and also mentions a meeting. Is it spam?

# %%
print(compare(model, mail, "kind", given={"prize": ["yes"], "urgent": ["yes"], "meeting": ["yes"]}))

# %% [markdown]
# ML is certain that it is not. None of the four spam messages mentioned a meeting, so ML sets that probability
# to 0/4, and one zero in a product silences every other column.
#
# A prior mends this. Each table's prior is Dirichlet(2). MAP then adds one to every count, which gives 1/6, and
# Bayes adds two, which gives 2/8.

# %%
picture = fit(model, mail).plot("theta_meeting")
picture.save("zero_counts.png")
picture

# %% [markdown]
# Two zeros are worse than one. Drop the only ham message that has no meeting, and ask about a message with no prize
# and no meeting. Neither class has been seen to do that, so ML is left with 0/0.

# %%
fewer = mail.drop(index=6)
print(compare(model, fewer, "kind", given={"prize": ["no"], "meeting": ["no"]}))

# %% [markdown]
# A column of measurements gets a Gaussian for each class, and has the same trouble in another form. From a few
# rows, ML may find a tiny variance, and be very sure of a wrong answer. Train on 15 wines and test on the other 163.

# %%
wines = load_wine(as_frame=True).frame
training = wines.groupby("target").sample(5, random_state=0)
types = dict.fromkeys(wines.columns.drop("target"), "gaussian")
print(compare(naive_bayes(training, "target", types=types), training, "target", test=wines.drop(training.index)))

# %% [markdown]
# Accuracy asks only which class came first. Log loss also charges for misplaced confidence, and that is where
# Bayes gains most.
#
# **Try it.** Train on 30 wines of each class. How much of the gap is left?
