#include "formats/percent.h"

#include "formats/number.h"

bool percent_decode(char *text)
{
    char *out = text;
    for (; *text; text++, out++) {
        *out = *text;
        if (*text != '%')
            continue;

        int high = number_hex_digit(text[1]);
        int low = high < 0 ? -1 : number_hex_digit(text[2]);
        if (low < 0 || high + low == 0)
            return false;
        *out = (char)(high * 16 + low);
        text += 2;
    }
    *out = '\0';
    return true;
}
