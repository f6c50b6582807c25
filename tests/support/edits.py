"""Two versions of a program in one text, where each «before|after» is an edit."""


def version(files, side):
    def chosen(text):
        first, *edits = text.split("«")
        pairs = (edit.split("»") for edit in edits)
        return first + "".join(both.split("|")[side] + rest for both, rest in pairs)

    return {name: chosen(text) for name, text in files.items()}
