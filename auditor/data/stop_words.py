"""English words that say nothing of a text's subject. They are spelt without apostrophes, as terms are."""

STOP_WORDS = """
    an the this that these those some any each every either neither no none all both few many much more most less
    least other others another such own same several me my mine myself we us our ours ourselves you your yours
    yourself he him his himself she her hers herself it its itself they them their theirs themselves who whom whose
    which what when where why how whether something anything nothing everything someone anyone everyone am is are was
    were be been being has have had having do does did doing done will would shall should can could may might must im
    ive id youre youve hes shes theyre weve isnt arent wasnt werent hasnt havent hadnt dont doesnt didnt wont wouldnt
    cant cannot couldnt shouldnt thats whats theres lets about above across after against along among around as at
    before behind below beside between beyond by down during except for from in inside into near of off on onto out
    outside over per since than through throughout to toward towards under until up upon via with within without and
    or nor but so yet if because although though while unless then also too very just only even still already again
    ever never always often not now here there however thus therefore else rather quite almost please yes one two
    three four five six seven eight nine ten eleven twelve first second third
""".split()  # noqa: SIM905
